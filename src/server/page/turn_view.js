// One turn on the screen: the user's message, and the answer with its figures.

const ENDINGS = {
  length: "reached the token or context limit",
  stopped: "stopped",
  unfinished: "unfinished", // The page was closed, or another tab is still getting it.
};

/** It names the model that answered, unless that is `pickedModel`. */
function renderFigures({ timings, progress, ending, seed, choice, model }, pickedModel) {
  const figures = [];
  const add = (text, className = "") => figures.push(element("span", { className }, text));
  const count = timings?.predicted_n ?? 0;
  if (count === 0 && !ending) {
    add(progress > 0 ? `Reading the prompt, ${Math.floor(100 * progress)}%` : "Waiting");
  }
  // The clock starts at the first token, so that one is left out of the rate.
  if (count > 1 && timings.predicted_ms > 0) {
    add(`${((1000 * (count - 1)) / timings.predicted_ms).toFixed(1)} tokens/s`, "speed");
  }
  if (count > 0) add(count === 1 ? "1 token" : `${count} tokens`);
  if (timings?.draft_n_accepted > 0) add(`${timings.draft_n_accepted} drafted`);
  if (timings?.cache_n > 0) add(`${timings.cache_n} cached`);
  if (ending && seed !== null) add(choice > 0 ? `seed ${seed}, choice ${choice}` : `seed ${seed}`);
  if (ending in ENDINGS) add(ENDINGS[ending]);
  if (model && model !== pickedModel) add(model, "model");
  return figures;
}

/** Shows the reasoning or the content in `node`, as tokens or as what `renderText` makes of it. */
function drawPart(node, part, asTokens, renderText) {
  const className = asTokens && part.tokens.length > 0 ? "tokens" : "prose";
  if (node.className !== className) Object.assign(node, { className, textContent: "" });
  if (className === "prose") return updateChildren(node, part.text ? renderText(part.text) : []);
  for (const token of part.tokens.slice(node.childElementCount)) node.append(renderToken(token));
}

class TurnView {
  summary = element("summary", {});
  reasoning = element("div", { dir: "auto" });
  fold = element("details", { className: "reasoning" }, this.summary, this.reasoning);
  content = element("div", { dir: "auto" });
  calls = element("div", { className: "prose" });
  error = element("p", { className: "error", role: "alert" });
  figures = element("div", { className: "figures" });
  asTokens = false;
  pickedModel = "";

  /** `turn` has a `question`, an `answer`, and perhaps `attachments`. */
  constructor(turn, { onRegenerate, onEdit }) {
    this.turn = turn;
    const actions = element(
      "div",
      { className: "actions" },
      copyButton(() => turn.answer.content.text),
      quietButton("Edit", "edit last-only", onEdit),
      quietButton("Regenerate", "regenerate last-only", onRegenerate),
    );
    const attachments = (turn.attachments ?? []).map((item) => renderAttachment(item));
    this.node = element(
      "article",
      { className: "turn" },
      element("div", { className: "attachments" }, ...attachments),
      element("p", { className: "question", dir: "auto" }, turn.question),
      this.fold,
      element("div", { className: "content" }, this.content, this.calls),
      this.error,
      element("div", { className: "status" }, this.figures, actions),
    );
    this.fold.ontoggle = () => this.draw(this.asTokens, this.pickedModel);
  }

  draw(asTokens, pickedModel) {
    const { answer } = this.turn;
    const { reasoning, content, ending } = answer;
    Object.assign(this, { asTokens, pickedModel });
    this.node.setAttribute("aria-busy", !ending);

    this.fold.hidden = !reasoning.text;
    const label = ending || content.text ? "Reasoning" : "Reasoning\u2026";
    setText(this.summary, `${label} (${reasoning.tokens.length} tokens)`);
    if (this.fold.open) drawPart(this.reasoning, reasoning, asTokens, renderMarkdown);

    const renderJson = (text) => [renderListing("json", text)];
    drawPart(this.content, content, asTokens, answer.isJson ? renderJson : renderMarkdown);
    updateChildren(this.calls, answer.calls.map(({ name, text }) => renderListing(name, text)));
    setText(this.error, answer.error);
    updateChildren(this.figures, renderFigures(answer, pickedModel));
  }
}

