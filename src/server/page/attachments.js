// The files for the next message. A text is {name, text}. An image or a sound is {name, url}, where
// the URL holds the data.

// What the server reads, and the longest side at which any other image is redrawn for it.
const READABLE_IMAGE = /^image\/(png|jpeg|gif|bmp)$/;
const REDRAWN_SIDE = 4096;

const isText = (attachment) => "text" in attachment;
const isImage = ({ url = "" }) => url.startsWith("data:image/");

function readDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** A PNG of an image that only the browser can read, such as a WebP. */
async function redraw(file) {
  const bitmap = await createImageBitmap(file);
  const scale = Math.min(1, REDRAWN_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0, width, height);
  return canvas.toDataURL("image/png");
}

/** A message's `content`. Most models were trained with the media before the text. */
function contentOf(question, attachments = []) {
  const text = [...attachments.filter(isText).map(quoteFile), question].filter(Boolean).join("\n\n");
  const media = attachments.filter((attachment) => !isText(attachment));
  if (media.length === 0) return text;
  const parts = media.map((attachment) =>
    isImage(attachment)
      ? { type: "image_url", image_url: { url: attachment.url } }
      : { type: "input_audio", input_audio: { data: attachment.url } },
  );
  return text ? [...parts, { type: "text", text }] : parts;
}

function renderTextFile({ name, text }) {
  const lines = text.trimEnd().split("\n").length;
  const size = element("small", {}, lines === 1 ? "1 line" : `${lines} lines`);
  const summary = element("summary", {}, element("bdi", {}, name), size);
  return element("details", {}, summary, element("pre", { dir: "auto" }, text));
}

function renderAttachment(attachment, ...controls) {
  const { name, url } = attachment;
  const shown = isText(attachment) ? renderTextFile(attachment)
    : isImage(attachment) ? element("img", { src: url, alt: name, title: name })
    : element("span", { dir: "auto" }, name);
  return element("div", { className: "attachment" }, shown, ...controls);
}

class Attachments {
  picker = byId("picker");
  kinds = []; // "image" and "audio", as far as the model reads them
  items = [];
  reading = 0; // files that are not yet among the items

  constructor() {
    byId("attach").onclick = () => this.picker.click();
    this.picker.onchange = () => {
      this.add([...this.picker.files]);
      this.picker.value = ""; // or the same file could not be chosen again
    };
    byId("prompt").onpaste = (event) => {
      // Office programs offer a picture of the text beside the text.
      if (!event.clipboardData.types.includes("text/plain")) this.take(event, event.clipboardData);
    };
    addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
    addEventListener("drop", (event) => this.take(event, event.dataTransfer));
  }

  allow({ vision, audio } = {}) {
    this.kinds = [vision && "image", audio && "audio"].filter(Boolean);
  }

  take(event, { files }) {
    if (files.length === 0) return;
    event.preventDefault();
    this.add([...files]);
  }

  async add(files) {
    notify("");
    ++this.reading;
    const problems = [];
    for (const file of files) {
      try {
        const contents = await this.read(file);
        this.set([...this.items, { name: file.name, ...contents }]);
      } catch (error) {
        problems.push(`Cannot attach ${file.name}: ${error.message}`);
        notify(problems.join("\n"));
      }
    }
    --this.reading;
  }

  /** A file's type comes from its name, and says little of text: a .ts file is "video/mp2t". */
  async read(file) {
    const kind = file.type.split("/")[0];
    const isMedia = ["image", "audio"].includes(kind) && file.type !== "image/svg+xml";
    if (!isMedia) return { text: await readTextFile(file) };
    if (!this.kinds.includes(kind)) throw new Error("the model does not read such files.");
    const asItIs = kind === "audio" || READABLE_IMAGE.test(file.type);
    return { url: await (asItIs ? readDataUrl(file) : redraw(file)) };
  }

  set(items) {
    this.items = items;
    const withRemover = (item) => {
      const remove = () => this.set(this.items.filter((other) => other !== item));
      const button = quietButton("\u00d7", "remove", remove);
      button.ariaLabel = `Remove ${item.name}`;
      return renderAttachment(item, button);
    };
    byId("attachments").replaceChildren(...items.map(withRemover));
  }
}

