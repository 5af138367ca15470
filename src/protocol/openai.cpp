// OpenAI's /v1/chat/completions and /v1/completions.

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "lockstep/version.h"
#include "protocol/history/openai_messages.h"
#include "protocol/result.h"
#include "protocol/routes.h"
#include "protocol/text_input.h"
#include "text/utf8_gate.h"

namespace lockstep::protocol {
namespace {

/// What the two routes share: a list of choices, whole or in chunks.
class ChoicesResponse : public Response {
 public:
  struct Names {
    std::string_view id_prefix;
    std::string_view whole;  // the values of `object`
    std::string_view chunk;
  };

  ChoicesResponse(const CallContext& call, Delivery delivery, Names names)
      : Response(call, delivery), names_(names) {}

 protected:
  // These add to a choice's object, which has its index, and null for `finish_reason` and
  // `logprobs`.

  /// What a stream starts with. Returns false if it has no such chunk.
  virtual bool add_opening(LazyObject& object, int choice) = 0;
  virtual void add_piece(LazyObject& object, const Chunk& chunk) = 0;
  virtual void add_whole(LazyObject& object, int choice) = 0;

 private:
  void begin() override {
    for (int index = 0; delivery_.stream && index < choices(); ++index) {
      LazyObject choice = choice_object(index, false);
      if (!add_opening(choice, index)) continue;
      add_tokens(choice, {});
      emit(envelope(names_.chunk, {choice.text()}).text());
    }
  }

  void write_chunk(const Chunk& chunk) override {
    if (!delivery_.stream) return;
    if (chunk.kind == Event::Kind::output && chunk.delta.empty() && !reports_tokens()) return;
    const bool ends = chunk.kind == Event::Kind::finished;
    if (ends && !chunk.delta.empty()) {
      // Some clients read no text from the chunk that has the finish reason.
      Chunk part = chunk;
      part.kind = Event::Kind::output;
      write_chunk(part);
      part.kind = Event::Kind::finished;
      part.delta = {};
      return write_chunk(part);
    }
    LazyObject choice = choice_object(chunk.choice, ends);
    add_piece(choice, chunk);
    add_tokens(choice, chunk);
    LazyObject event = envelope(names_.chunk, {choice.text()});
    add_progress(event.fields(), chunk);
    if (ends && finished()) add_report(event);
    emit(event.text());
  }

  void end_stream() override {
    if (delivery_.include_usage) emit(with_usage(envelope(names_.chunk, {})));
    emit("[DONE]");
  }

  LazyText write_whole() override {
    std::vector<LazyText> list;
    for (int index = 0; index < choices(); ++index) {
      LazyObject choice = choice_object(index, true);
      add_whole(choice, index);
      add_tokens(choice, completion(index));
      if (params().prompt_logprobs >= 0) {
        choice.set("prompt_probabilities",
                   probabilities_text(generation_of(index).result().prompt_probabilities,
                                      call_.model->tokenizer));
      }
      list.push_back(choice.text());
    }
    return with_usage(envelope(names_.whole, std::move(list)));
  }

  LazyObject choice_object(int index, bool has_finished) const {
    const Json reason =
        has_finished ? Json(finish_reason(completion(index).stop_reason, reply(index))) : Json();
    return LazyObject(Json{{"index", index}, {"finish_reason", reason}, {"logprobs", nullptr}});
  }

  LazyObject envelope(std::string_view object, std::vector<LazyText> list) const {
    LazyObject response(Json{{"id", fmt::format("{}{}", names_.id_prefix, call_.id)},
                             {"object", object},
                             {"created", call_.created},
                             {"model", call_.model->name},
                             {"system_fingerprint", fmt::format("lockstep-{}", version())}});
    response.set("choices", lazy_array(std::move(list)));
    return response;
  }

  LazyText with_usage(LazyObject response) const {
    const Usage counts = usage();
    Json details = {{"reasoning_tokens", counts.reasoning}};
    if (params().prediction.is_set()) {
      details["accepted_prediction_tokens"] = counts.accepted;
      details["rejected_prediction_tokens"] = counts.drafted - counts.accepted;
    }
    response.fields()["usage"] = {{"prompt_tokens", counts.prompt},
                                  {"completion_tokens", counts.generated},
                                  {"total_tokens", counts.prompt + counts.generated},
                                  {"prompt_tokens_details", {{"cached_tokens", counts.cached}}},
                                  {"completion_tokens_details", std::move(details)}};
    add_report(response);
    return response.text();
  }

  Names names_;
};

class ChatResponse : public ChoicesResponse {
 public:
  /// With `uses_functions`, a call has the form of the older interface.
  ChatResponse(const CallContext& call, Delivery delivery, std::span<const Tool> tools,
               bool uses_functions)
      : ChoicesResponse(call, delivery,
                        {kChatIdPrefix, "chat.completion", "chat.completion.chunk"}),
        uses_functions_(uses_functions) {
    for (const Tool& tool : tools) {
      if (tool.text_input) custom_tools_.insert(tool.name);
    }
  }

 private:
  bool add_opening(LazyObject& object, int /*choice*/) override {
    object.fields()["delta"] = {{"role", "assistant"}, {"content", nullptr}};
    return true;
  }

  void add_piece(LazyObject& object, const Chunk& chunk) override {
    Json delta = delta_json(chunk.delta);
    // As in a whole message, content is null only beside calls.
    const Reply& sum = reply(chunk.choice);
    if (chunk.kind == Event::Kind::finished && sum.content.empty() && sum.tool_calls.empty()) {
      delta["content"] = "";
    }
    object.fields()["delta"] = std::move(delta);
    reshape_calls(object.fields(), "delta", chunk.choice);
    add_logprobs(object, chunk);
  }

  void add_whole(LazyObject& object, int choice) override {
    object.fields()["message"] = message_json(reply(choice));
    reshape_calls(object.fields(), "message", choice);
    add_logprobs(object, completion(choice));
  }

  /// Rewrites the calls in a choice's `message` or `delta` that are not in a function's usual form.
  void reshape_calls(Json& fields, const char* name, int choice) {
    if (uses_functions_ && fields["finish_reason"] == "tool_calls") {
      fields["finish_reason"] = "function_call";
    }
    Json& message = fields[name];
    if (!message.contains("tool_calls")) return;
    if (uses_functions_) {
      Json function = std::move(message["tool_calls"][0]["function"]);
      message.erase("tool_calls");
      message["function_call"] = std::move(function);
      return;
    }
    std::size_t position = 0;
    for (Json& call : message["tool_calls"]) {
      const std::size_t index = call.value("index", position++);
      if (!custom_tools_.contains(reply(choice).tool_calls[index].name)) continue;
      Json custom = std::move(call["function"]);
      const std::string input =
          decoders_[{choice, index}].add(custom["arguments"].get<std::string>());
      custom.erase("arguments");
      custom["input"] = input;
      call.erase("function");
      if (call.contains("type")) call["type"] = "custom";
      call["custom"] = std::move(custom);
    }
  }

  void add_logprobs(LazyObject& object, const Output& output) const {
    if (output.probabilities.empty()) return;
    object.set("logprobs", R"({"content":)" + logprobs_text(output.probabilities) + "}");
  }

  const bool uses_functions_;
  std::set<std::string> custom_tools_;
  std::map<std::pair<int, std::size_t>, TextInputDecoder> decoders_;  // by choice and call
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

class TextResponse : public ChoicesResponse {
 public:
  /// `echoes` has the text of each prompt, or is empty.
  TextResponse(const CallContext& call, Delivery delivery, std::vector<std::string> echoes)
      : ChoicesResponse(call, delivery, {"cmpl-", "text_completion", "text_completion"}),
        echoes_(std::make_shared<const std::vector<std::string>>(std::move(echoes))) {}

 private:
  bool add_opening(LazyObject& object, int choice) override {
    if (!echoes_->empty()) add_text(object, choice, "");
    return !echoes_->empty();
  }

  void add_piece(LazyObject& object, const Chunk& chunk) override {
    object.fields()["text"] = chunk.delta.content;
    add_logprobs(object, chunk.choice, {}, chunk.probabilities);
  }

  void add_whole(LazyObject& object, int choice) override {
    add_text(object, choice, completion(choice).text);
    std::vector<TokenProbabilities> prompt;
    if (!echoes_->empty() && params().n_probs > 0) {
      const Result& result = generation_of(choice).result();
      prompt = result.prompt_probabilities;
      prompt.insert(prompt.begin(), {.chosen = {.token = result.prompt.front()}});
    }
    add_logprobs(object, choice, std::move(prompt), completion(choice).probabilities);
  }

  /// Every choice repeats the echo, so it is joined to the answer only when that choice is sent.
  void add_text(LazyObject& object, int choice, const std::string& answer) const {
    if (echoes_->empty()) return object.set("text", dump_json(answer));
    const int prompt = choice / params().n_choices;
    object.set("text", LazyText(1, [echoes = echoes_, prompt, answer](std::size_t) {
                 return dump_json((*echoes)[prompt] + answer);
               }));
  }

  /// OpenAI's four lists cover an echoed prompt and the answer. llama-server's `content` covers the
  /// answer alone.
  void add_logprobs(LazyObject& object, int choice, std::vector<TokenProbabilities> prompt,
                    std::span<const TokenProbabilities> answer) {
    if (prompt.empty() && answer.empty()) return;
    const bool starts_prompt = !prompt.empty();
    const auto scored = std::make_shared<ScoredTokens>(ScoredTokens{
        call_.model->tokenizer, delivery_.without_alternatives, starts_prompt, std::move(prompt)});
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
    if (!answer.empty()) logprobs.set("content", logprobs_text(answer));
    object.set("logprobs", logprobs.text());
  }

  std::shared_ptr<const std::vector<std::string>> echoes_;
  std::map<int, std::size_t> offsets_;  // in characters, for each choice
};

std::string text_of_prompt(const Prompt& prompt, const Tokenizer& tokenizer) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt))
    return tokenizer.detokenize(*tokens);
  const auto* mixed = std::get_if<MixedPrompt>(&prompt);
  if (mixed == nullptr) {
    fail(ErrorKind::unsupported, "echo and suffix cannot be combined with multimodal_data");
  }
  std::string joined;
  for (const TextOrTokens& part : mixed->parts) {
    const auto* text = std::get_if<std::string>(&part);
    joined += text != nullptr ? *text : tokenizer.detokenize(std::get<std::vector<Token>>(part));
  }
  return joined;
}

}  // namespace

void allow_zero_alternatives(const JsonReader& count, Params& params, Delivery& delivery) {
  delivery.without_alternatives = count.json() == 0;
  if (delivery.without_alternatives && params.n_probs == 0) params.n_probs = 1;
}

GenerationRequest read_chat_completion(const CallContext& call, const JsonReader& body) {
  Delivery delivery = read_delivery(call, body);
  GenerationRequest request = read_chat(call, read_openai_messages(body["messages"]), body);
  if (body["logprobs"].json() == true)
    allow_zero_alternatives(body["top_logprobs"], request.params, delivery);
  request.response = std::make_unique<ChatResponse>(
      call, delivery, std::get<Conversation>(request.prompts.front()).options.tools,
      !body["functions"]->empty());
  return request;
}

GenerationRequest read_text_completion(const CallContext& call, const JsonReader& body) {
  Delivery delivery = read_delivery(call, body);
  const bool echo = body["echo"].get_or(false);
  const std::string suffix = body["suffix"].text_or();
  const int best_of = body["best_of"] ? body["best_of"].integer(0) : 1;
  GenerationRequest request = read_prompts(body);
  auto& [prompts, params, response] = request;
  allow_zero_alternatives(body["logprobs"], params, delivery);
  if (best_of > params.n_choices) body["best_of"].reject("at most n", ErrorKind::unsupported);
  if (echo && !suffix.empty()) fail(ErrorKind::unsupported, "echo and suffix cannot be combined");

  std::vector<std::string> echoes;
  for (std::size_t i = 0; echo && i < prompts.size(); ++i) {
    echoes.push_back(text_of_prompt(prompts[i], call.model->tokenizer));
  }
  if (echo && params.n_probs > 0) {
    if (delivery.stream) fail(ErrorKind::unsupported, "echo with logprobs cannot be streamed");
    params.prompt_logprobs = *params.n_probs;
  }
  if (!suffix.empty()) {
    if (prompts.size() > 1) fail(ErrorKind::unsupported, "suffix needs a single prompt");
    prompts.front() = Infill{.prefix = text_of_prompt(prompts.front(), call.model->tokenizer),
                             .suffix = suffix,
                             .suffix_first = call.options.spm_infill};
  }
  response = std::make_unique<TextResponse>(call, delivery, std::move(echoes));
  return request;
}

}  // namespace lockstep::protocol
