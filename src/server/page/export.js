// A conversation as the messages of a request, and as a file to download.

/** A turn that the server refused is left out, or it would be refused with every later one. */
function messagesOf(turns) {
  return turns.flatMap(({ question, attachments, answer }) => {
    if (answer.ending === "failed" && !answer.content.text) return [];
    const reply = { role: "assistant", content: answer.content.text };
    if (answer.reasoning.text) reply.reasoning_content = answer.reasoning.text;
    return [{ role: "user", content: contentOf(question, attachments) }, reply];
  });
}

/** The body of a chat request, which other programs can go on from. */
function conversationAsJson({ model, turns }, system) {
  const body = { model: model || undefined, messages: withSystem(system, messagesOf(turns)) };
  return `${JSON.stringify(body, null, 2)}\n`;
}

/** For reading. It names images and sounds, and leaves out their data. */
function conversationAsMarkdown({ turns }, system) {
  const blocks = system ? ["## System", system] : [];
  for (const { question, attachments = [], answer } of turns) {
    const files = attachments.map((file) => (isText(file) ? quoteFile(file) : `(${file.name})`));
    blocks.push("## User", ...files, question);
    blocks.push(answer.model ? `## Assistant (${answer.model})` : "## Assistant");
    blocks.push(answer.reasoning.text.trim().replace(/^(?=.|\n)/gm, "> "), answer.content.text);
    blocks.push(...answer.calls.map(quoteFile), answer.error && `Error: ${answer.error}`);
  }
  return `${blocks.filter(Boolean).join("\n\n")}\n`;
}

/** `format` is "md" or "json". */
function downloadConversation(conversation, system, format) {
  const write = format === "json" ? conversationAsJson : conversationAsMarkdown;
  const words = titleOf(conversation).match(/[\p{L}\p{M}\p{N}]+/gu) ?? ["conversation"];
  const type = format === "json" ? "application/json" : "text/markdown";
  const href = URL.createObjectURL(new Blob([write(conversation, system)], { type }));
  element("a", { href, download: `${words.slice(0, 8).join("-")}.${format}` }).click();
  // The browser may ask where to save it before it reads the data.
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

