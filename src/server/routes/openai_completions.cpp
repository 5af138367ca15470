// /v1/completions

#include <algorithm>
#include <functional>
#include <map>

#include "server/prompts.h"
#include "server/routes/openai_writer.h"
#include "server/routes/routes.h"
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

/// The tokens that `logprobs` describes, and the items of its lists as JSON text.
struct ScoredTokens {
  Tokenizer tokenizer;
  bool without_alternatives = false;
  /// If so, the first position is that of a prompt's first token, which nothing predicts.
  bool starts_prompt = false;
  std::vector<TokenProbabilities> positions;

  std::string token(std::size_t index) const {
    return dump_json(spell(positions[index].chosen.token));
  }

  std::string logprob(std::size_t index) const {
    return starts_prompt && index == 0 ? "null" : dump_json(positions[index].chosen.value);
  }

  /// The best tokens and the chosen one, by their text. Of two that read alike, the better stays.
  std::string alternatives(std::size_t index) const {
    if (starts_prompt && index == 0) return "null";
    const TokenProbabilities& position = positions[index];
    std::map<std::string, float> values;
    for (const TokenScore& score : position.top) {
      if (!without_alternatives) values.emplace(spell(score.token), score.value);
    }
    values.emplace(spell(position.chosen.token), position.chosen.value);
    std::vector<std::pair<std::string, float>> sorted(values.begin(), values.end());
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](const auto& a, const auto& b) { return a.second > b.second; });
    return dump_json(Json::object_t(sorted.begin(), sorted.end()));
  }

  std::string spell(Token id) const { return text::to_valid_utf8(tokenizer.piece(id)); }
};

class TextWriter : public ChoicesWriter {
 public:
  TextWriter(Call& call, const Delivery& delivery, Run& run, TextOptions options)
      : ChoicesWriter(call, delivery, run, kTextNames),
        options_(std::make_shared<const TextOptions>(std::move(options))),
        offsets_(run.choices()) {}

 private:
  bool add_opening(LazyObject& object, int choice) override {
    if (!echoes()) return false;
    add_text(object, choice, "");
    return true;
  }

  void add_piece(LazyObject& object, const Chunk& chunk) override {
    object.fields()["text"] = chunk.delta.content;
    add_logprobs(object, chunk.choice, {}, chunk.probabilities);
  }

  void add_whole(LazyObject& object, int choice) override {
    const Completion& completion = run().completion(choice);
    add_text(object, choice, completion.text);
    std::vector<TokenProbabilities> prompt;
    if (echoes() && run().params().n_probs > 0) {
      const Result& result = run().generation_of(choice).result();
      prompt = result.prompt_probabilities;
      prompt.insert(prompt.begin(), {.chosen = {.token = result.prompt.front()}});
    }
    add_logprobs(object, choice, std::move(prompt), completion.probabilities);
  }

  bool echoes() const { return !options_->echoes.empty(); }

  /// Every choice repeats the echo, so it is joined to the answer only when that choice is sent.
  void add_text(LazyObject& object, int choice, const std::string& answer) const {
    if (!echoes()) return object.set("text", dump_json(answer));
    const int prompt = choice / run().params().n_choices;
    object.set("text", LazyText(1, [options = options_, prompt, answer](std::size_t) {
                 return dump_json(options->echoes[prompt] + answer);
               }));
  }

  /// OpenAI's four lists cover an echoed prompt and the answer. llama-server's `content` covers the
  /// answer alone.
  void add_logprobs(LazyObject& object, int choice, std::vector<TokenProbabilities> prompt,
                    std::span<const TokenProbabilities> answer) {
    if (prompt.empty() && answer.empty()) return;
    const bool starts_prompt = !prompt.empty();
    const auto scored = std::make_shared<ScoredTokens>(
        ScoredTokens{call().context.tokenizer(), options_->without_alternatives, starts_prompt,
                     std::move(prompt)});
    scored->positions.insert(scored->positions.end(), answer.begin(), answer.end());
    const auto list_of = [&](auto item) {
      return lazy_array(scored->positions.size(), std::bind_front(item, scored));
    };

    LazyObject logprobs;
    logprobs.set("tokens", list_of(&ScoredTokens::token));
    logprobs.set("token_logprobs", list_of(&ScoredTokens::logprob));
    logprobs.set("top_logprobs", list_of(&ScoredTokens::alternatives));
    for (const TokenProbabilities& position : scored->positions) {
      logprobs.fields()["text_offset"].push_back(offsets_[choice]);
      offsets_[choice] += count_characters(scored->tokenizer.piece(position.chosen.token));
    }
    if (!answer.empty()) {
      logprobs.set("content", logprobs_text(call(), run(), answer, options_->without_alternatives));
    }
    object.set("logprobs", logprobs.text());
  }

  std::shared_ptr<const TextOptions> options_;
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
