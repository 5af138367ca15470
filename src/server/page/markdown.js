// The Markdown that chat models write. HTML, links and images stay as they were typed.

const MAX_NESTING = 8;
const FENCE = /^( *)(`{3,}|~{3,})([^`]*)$/;
const HEADING = /^(#{1,6}) +(.*)$/;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[-|: ]+$/;
// A star next to a letter or digit on its outer side is arithmetic, as in 2*3*4.
const INLINE = /`([^`\n]+)`|(?<![\w*])\*\*(?!\s)([^*\n]+)(?<!\s)\*\*(?!\w)|(?<![\w*])\*(?!\s)([^*\n]+)(?<!\s)\*(?![\w*])/g;

function renderInline(tag, text) {
  const node = element(tag, { dir: "auto" });
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const [whole, code, strong, emphasis] = match;
    node.append(
      text.slice(end, match.index),
      code ? element("code", {}, code) : renderInline(strong ? "strong" : "em", strong ?? emphasis),
    );
    end = match.index + whole.length;
  }
  node.append(text.slice(end));
  return node;
}

function renderListing(caption, text) {
  return element(
    "figure",
    { className: "listing" },
    element("figcaption", {}, element("span", {}, caption), copyButton(() => text)),
    element("pre", { tabIndex: 0 }, text),
  );
}

const indentOf = (line) => line.length - line.trimStart().length;
const outdent = (line, width) => line.slice(Math.min(width, indentOf(line)));

class BlockReader {
  constructor(lines, depth) {
    this.lines = lines;
    this.depth = depth;
    this.at = 0;
  }

  get line() {
    return this.lines[this.at] ?? "";
  }

  takeWhile(belongs) {
    const start = this.at;
    while (this.at < this.lines.length && belongs(this.line)) this.at++;
    return this.lines.slice(start, this.at);
  }

  blocks() {
    const nodes = [];
    for (;;) {
      this.takeWhile((line) => !line.trim());
      if (this.at >= this.lines.length) return nodes;
      nodes.push((this.reader() ?? this.paragraph).call(this));
    }
  }

  /** The method for the block that starts at this line, if one does. */
  reader() {
    const mayNest = this.depth < MAX_NESTING;
    if (FENCE.test(this.line)) return this.listing;
    if (HEADING.test(this.line)) return this.heading;
    if (RULE.test(this.line)) return this.rule;
    if (mayNest && QUOTE.test(this.line)) return this.quote;
    if (mayNest && ITEM.test(this.line)) return this.list;
    if (this.line.includes("|") && TABLE_RULE.test(this.lines[this.at + 1] ?? "")) return this.table;
    return null;
  }

  nested(tag, lines) {
    const node = element(tag, {});
    updateChildren(node, new BlockReader(lines, this.depth + 1).blocks());
    return node;
  }

  paragraph() {
    return renderInline("p", this.takeWhile((line) => line.trim() && !this.reader()).join("\n"));
  }

  listing() {
    const [, indent, fence, language] = FENCE.exec(this.lines[this.at++]);
    const closes = (text) => text.startsWith(fence) && /^[`~]+$/.test(text);
    const lines = this.takeWhile((line) => !closes(line.trim()));
    this.at++;
    return renderListing(language, lines.map((line) => outdent(line, indent.length)).join("\n"));
  }

  heading() {
    const [, marks, text] = HEADING.exec(this.lines[this.at++]);
    return renderInline(marks.length <= 2 ? "h3" : "h4", text);
  }

  rule() {
    this.at++;
    return element("hr", {});
  }

  quote() {
    const lines = this.takeWhile((line) => QUOTE.test(line));
    return this.nested("blockquote", lines.map((line) => line.replace(QUOTE, "")));
  }

  list() {
    const ordered = ITEM.exec(this.line)[2] !== undefined;
    const list = element(ordered ? "ol" : "ul", { dir: "auto" });
    for (let match; (match = ITEM.exec(this.line)) && (match[2] !== undefined) === ordered; ) {
      const [marker, indent, number] = match;
      const first = this.lines[this.at++].slice(marker.length);
      const rest = this.takeWhile((line) => !line.trim() || indentOf(line) > indent.length + 1);
      const item = this.nested("li", [first, ...rest.map((line) => outdent(line, marker.length))]);
      if (ordered) item.value = number;
      list.append(item);
    }
    return list;
  }

  table() {
    const row = (tag, line) => {
      const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
      const texts = cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
      return element("tr", {}, ...texts.map((text) => renderInline(tag, text)));
    };
    const table = element("table", {}, row("th", this.line));
    this.at += 2;
    for (const line of this.takeWhile((text) => text.includes("|"))) table.append(row("td", line));
    return element("div", { className: "table" }, table);
  }
}

function renderMarkdown(text) {
  return new BlockReader(text.split(/\r?\n/), 0).blocks();
}

