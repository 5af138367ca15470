// Text files as attachments: reading one, and quoting it in a message.

// About a million tokens, which is more than any model's context.
const MAX_TEXT_FILE_MIB = 4;

/** Its text, with \n for every line end. It takes UTF-8, and UTF-16 with a byte order mark. */
async function readTextFile(file) {
  if (file.size > MAX_TEXT_FILE_MIB * 2 ** 20) {
    throw new Error(`a text file may have at most ${MAX_TEXT_FILE_MIB} MiB.`);
  }
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)] ?? "utf-8";
  let text = null;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes); // which drops the mark
  } catch {
    // It is reported below, with the other kinds of binary file.
  }
  if (text === null || text.includes("\0") || text.startsWith("%PDF-")) {
    throw new Error("it is not plain text. If it should be, save it as UTF-8.");
  }
  if (!text.trim()) throw new Error("it is empty.");
  return text.replace(/\r\n?/g, "\n");
}

/** Its name, and its text between fences that are longer than any in it. */
function quoteFile({ name, text }) {
  const longest = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text}${text.endsWith("\n") ? "" : "\n"}${fence}`;
}

