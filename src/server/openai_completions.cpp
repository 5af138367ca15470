// /v1/completions

#include <algorithm>
#include <map>

#include "server/openai_writer.h"
#include "server/prompts.h"
#include "server/routes.h"
#include "text/utf8_gate.h"

namespace lockstep::server {
namespace {

constexpr ChoicesWriter::Names kTextNames{"cmpl", "text_completion", "text_completion"};

struct TextOptions {
  bool without_alternatives = false;
  std::vector<std::string> echoes;  // for each prompt, or empty
};

/// Counts the bytes that start a character, so that the counts of a text's parts add up.
std::size_t count_characters(std::string_view bytes) {
  return std::count_if(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

class TextWriter : public ChoicesWriter {
 public:
  TextWriter(Call& call, const Delivery& delivery, Run& run, TextOptions options)
      : ChoicesWriter(call, delivery, run, kTextNames),
        options_(std::move(options)),
        offsets_(run.choices()) {}

 private:
  Json opening(int choice) override {
    return options_.echoes.empty() ? Json() : Json{{"text", echo(choice)}};
  }

  Json piece(const Chunk& chunk) override {
    Json logprobs;
    add_logprobs(logprobs, chunk.choice, chunk.probabilities);
    return {{"text", chunk.delta.content}, {"logprobs", std::move(logprobs)}};
  }

  Json whole(int choice) override {
    const Completion& completion = run().completion(choice);
    Json logprobs;
    if (!options_.echoes.empty() && run().params().n_probs > 0) {
      const Result& result = run().generation_of(choice).result();
      add_position(logprobs, choice, result.prompt.front(), nullptr, nullptr);
      add_positions(logprobs, choice, result.prompt_probabilities);
    }
    add_logprobs(logprobs, choice, completion.probabilities);
    return {{"text", echo(choice) + completion.text}, {"logprobs", std::move(logprobs)}};
  }

  std::string echo(int choice) const {
    return options_.echoes.empty() ? "" : options_.echoes[choice / run().params().n_choices];
  }

  /// In OpenAI's four lists, and as llama-server's `content`.
  void add_logprobs(Json& logprobs, int choice, std::span<const TokenProbabilities> positions) {
    if (positions.empty()) return;
    add_positions(logprobs, choice, positions);
    logprobs["content"] = logprobs_json(call(), run(), positions, options_.without_alternatives);
  }

  void add_positions(Json& logprobs, int choice, std::span<const TokenProbabilities> positions) {
    for (const TokenProbabilities& position : positions) {
      add_position(logprobs, choice, position.chosen.token, position.chosen.value,
                   alternatives(position));
    }
  }

  void add_position(Json& logprobs, int choice, Token token, Json value, Json top) {
    logprobs["tokens"].push_back(spell(token));
    logprobs["token_logprobs"].push_back(std::move(value));
    logprobs["top_logprobs"].push_back(std::move(top));
    logprobs["text_offset"].push_back(offsets_[choice]);
    offsets_[choice] += count_characters(call().context.tokenizer().piece(token));
  }

  /// The best tokens and the chosen one, by their text. Of two that read alike, the better stays.
  Json alternatives(const TokenProbabilities& position) const {
    std::map<std::string, float> values;
    for (const TokenScore& score : position.top) {
      if (!options_.without_alternatives) values.emplace(spell(score.token), score.value);
    }
    values.emplace(spell(position.chosen.token), position.chosen.value);
    std::vector<std::pair<std::string, float>> sorted(values.begin(), values.end());
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](const auto& a, const auto& b) { return a.second > b.second; });
    return Json::object_t(sorted.begin(), sorted.end());
  }

  std::string spell(Token token) const {
    return text::to_valid_utf8(call().context.tokenizer().piece(token));
  }

  TextOptions options_;
  std::vector<std::size_t> offsets_;  // in characters, for each choice
};

std::vector<std::string> prompt_texts(const std::vector<Prompt>& prompts,
                                      const Tokenizer& tokenizer) {
  std::vector<std::string> texts;
  for (const Prompt& prompt : prompts) {
    if (std::holds_alternative<MediaPrompt>(prompt)) {
      fail(ErrorKind::unsupported, "echo and suffix cannot be combined with multimodal_data");
    }
    const auto* tokens = std::get_if<std::vector<Token>>(&prompt);
    texts.push_back(tokens != nullptr ? tokenizer.detokenize(*tokens)
                                      : std::get<std::string>(prompt));
  }
  return texts;
}

void turn_into_infill(std::vector<Prompt>& prompts, const std::string& suffix,
                      const Context& context) {
  if (prompts.size() > 1) fail(ErrorKind::unsupported, "suffix needs a single prompt");
  prompts.front() = Infill{.prefix = prompt_texts(prompts, context.tokenizer()).front(),
                           .suffix = suffix,
                           .suffix_first = context.options.spm_infill};
}

}  // namespace

HttpResponse post_completions(Call& call) {
  const Delivery delivery(call);
  std::vector<Prompt> prompts = take_prompts(call);
  const bool echo = call.body.take_flag("echo").value_or(false);
  const std::string suffix = call.body.take_text("suffix").value_or("");
  const int best_of = call.body.take_integer("best_of", 0).value_or(1);
  TextOptions options{.without_alternatives = raise_zero_alternatives(call.body, "logprobs")};
  Params params = take_params(call.body);

  if (best_of > params.n_choices) {
    fail(ErrorKind::unsupported, "best_of is {}, which is more than n; that is not supported",
         best_of);
  }
  if (echo && !suffix.empty()) fail(ErrorKind::unsupported, "echo and suffix cannot be combined");
  if (echo) options.echoes = prompt_texts(prompts, call.context.tokenizer());
  if (echo && params.n_probs > 0) {
    if (delivery.stream) fail(ErrorKind::unsupported, "echo with logprobs cannot be streamed");
    params.prompt_logprobs = *params.n_probs;
  }
  if (!suffix.empty()) turn_into_infill(prompts, suffix, call.context);

  Run run(call, delivery, prompts, std::move(params));
  return TextWriter(call, delivery, run, std::move(options)).respond();
}

}  // namespace lockstep::server
