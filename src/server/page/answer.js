// An answer as plain data, built up from the chunks of a stream.

function newAnswer(choice, isJson) {
  return {
    choice,
    isJson,
    reasoning: { text: "", tokens: [] },
    content: { text: "", tokens: [] },
    calls: [],
    progress: 0, // of reading the prompt, from 0 to 1
    timings: null,
    model: "", // that answered
    seed: null,
    ending: null, // the finish_reason, or "stopped", "failed" or "unfinished"
    error: "",
  };
}

class AnswerBuilder {
  decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  part = null; // the reasoning or the content, whichever grew last
  unplaced = []; // tokens from before either did, such as an opening tag
  partial = null; // tokens that are only the start of a character, as one

  constructor(answer) {
    this.answer = answer;
  }

  add(chunk) {
    const { answer } = this;
    const choice = chunk.choices?.[0];
    if (choice?.index > 0) return;
    answer.model = chunk.model ?? answer.model;
    answer.seed = chunk.seed ?? answer.seed;
    answer.timings = chunk.timings ?? answer.timings;
    if (chunk.prompt_progress) {
      answer.progress = chunk.prompt_progress.processed / chunk.prompt_progress.total;
    }
    if (!choice) return;

    this.addText(answer.reasoning, choice.delta.reasoning_content);
    this.addText(answer.content, choice.delta.content);
    for (const { index, function: call } of choice.delta.tool_calls ?? []) {
      (answer.calls[index] ??= { name: call.name, text: "" }).text += call.arguments ?? "";
    }
    choice.logprobs?.content?.forEach((entry, at) => this.addToken(entry, choice.drafted[at]));
    if (choice.finish_reason) this.finish(choice.finish_reason);
  }

  finish(ending) {
    this.answer.ending = ending;
    this.part ??= this.answer.content;
    this.placeTokens();
  }

  addText(part, text) {
    if (!text) return;
    part.text += text;
    this.part = part;
    this.placeTokens();
  }

  addToken(entry, drafted) {
    const others = (entry.top_logprobs ?? entry.top_probs).filter(({ id }) => id !== entry.id);
    const probabilityOf = (score) => score.prob ?? Math.exp(score.logprob);
    const token = {
      text: this.decoder.decode(Uint8Array.from(entry.bytes), { stream: true }),
      probability: probabilityOf(entry) * (this.partial?.probability ?? 1),
      drafted: drafted && (this.partial?.drafted ?? true),
      alternatives: this.partial ? [] : others.map((score) => [score.token, probabilityOf(score)]),
    };
    this.partial = token.text === "" && entry.bytes.length > 0 ? token : null;
    if (token.text !== "") this.unplaced.push(token);
    this.placeTokens();
  }

  placeTokens() {
    if (this.part) for (const token of this.unplaced.splice(0)) this.part.tokens.push(token);
  }
}

