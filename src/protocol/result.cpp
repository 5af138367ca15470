#include "protocol/result.h"

#include <fmt/ranges.h>

#include <memory>

#include "api/generation_state.h"
#include "base/base64.h"
#include "base/typed_errors.h"
#include "options/tables.h"
#include "text/utf8_gate.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::protocol {
namespace {

struct ProbabilityList {
  std::vector<TokenProbabilities> positions;
  Tokenizer tokenizer;
  bool post_sampling = false;

  /// A token's object, without its closing brace.
  std::string open_object(const TokenScore& score) const {
    const std::string_view piece = tokenizer.piece(score.token);
    const std::span bytes(reinterpret_cast<const std::uint8_t*>(piece.data()), piece.size());
    return fmt::format(R"({{"id":{},"token":{},"bytes":[{}],"{}":{})", score.token,
                       dump_json(text::to_valid_utf8(piece)), fmt::join(bytes, ","),
                       post_sampling ? "prob" : "logprob", dump_json(score.value));
  }
};

/// The alternatives are lazy too, since one position may list the whole vocabulary.
LazyText position_text(const std::shared_ptr<const ProbabilityList>& list, std::size_t index) {
  const TokenProbabilities& position = list->positions[index];
  const auto alternative = [list, index](std::size_t rank) {
    return list->open_object(list->positions[index].top[rank]) + '}';
  };
  return fmt::format(R"({},"{}":)", list->open_object(position.chosen),
                     list->post_sampling ? "top_probs" : "top_logprobs") +
         lazy_array(position.top.size(), alternative) + "}";
}

Json call_json(const std::string& id, const std::string& name, const std::string& arguments) {
  return {
      {"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
}

std::string_view stop_type(StopReason reason) {
  switch (reason) {
    case StopReason::end_token: return "eos";
    case StopReason::stop_string: return "word";
    case StopReason::token_limit:
    case StopReason::context_full: return "limit";
    case StopReason::cancelled: break;
  }
  return "none";
}

/// A result stands without its request, so it also has the prompt and how its output is read.
Json record_json(const Generation& generation) {
  const PinnedRequest& request = generation.request();
  Json json = replay_json(generation);
  json["reasoning_is_parsed"] = request.reasoning_is_parsed;
  if (!request.params.return_tokens) return json;
  json["prompt_tokens"] = request.prompt;
  if (!request.reply_layout.empty()) json["reply"] = parse_json(request.reply_layout, "the layout");
  for (const Media& media : request.media) json["media"].push_back(to_base64(media.bytes()));
  return json;
}

}  // namespace

LazyObject result_object(const Generation& generation, int choice) {
  const Params& params = generation.request().params;
  const Tokenizer& tokenizer = generation.implementation().tokenizer;
  LazyObject result(result_json(generation, generation.result(), choice));
  if (params.n_probs > 0) {
    result.set("completion_probabilities",
               probabilities_text(generation.completion(choice).probabilities, tokenizer,
                                  params.post_sampling_probs));
  }
  if (params.prompt_logprobs >= 0) {
    result.set("prompt_probabilities",
               probabilities_text(generation.result().prompt_probabilities, tokenizer));
  }
  return result;
}

Json result_json(const Generation& generation, const Result& result, int choice) {
  const Generation::State& state = generation.implementation();
  const Completion& completion = result.choices[choice];
  const Params& params = state.request.params;
  Json json = {{"index", choice},
               {"content", completion.text},
               {"tokens", params.return_tokens ? completion.tokens : std::vector<Token>()},
               {"stop", true},
               {"stop_type", stop_type(completion.stop_reason)},
               {"stopping_word", completion.stopping_word},
               {"stopped_eos", completion.stop_reason == StopReason::end_token},
               {"stopped_word", completion.stop_reason == StopReason::stop_string},
               {"stopped_limit", completion.stop_reason == StopReason::token_limit},
               {"interrupted", completion.stop_reason == StopReason::cancelled},
               {"context_full", completion.stop_reason == StopReason::context_full},
               {"truncated", completion.truncated},
               {"has_new_line", completion.text.find('\n') != std::string::npos},
               {"tokens_evaluated", result.prompt.size()},
               {"tokens_predicted", completion.timings.predicted_n},
               {"tokens_cached", completion.timings.cache_n},
               {"timings", timings_json(completion.timings, completion.draft)}};
  if (params.return_hidden_states) json["hidden_states"] = hidden_states_json(completion);
  if (completion.timed_out) json["timed_out"] = true;
  if (state.syntax) json.update(reply_fields(state.syntax, completion, choice));
  // The rest is alike in every choice.
  json.update({{"model", state.settings.model},
               {"seed", result.seed},
               {"exact", result.exact},
               {"prompt", state.tokenizer.implementation().decode(state.request.prompt)},
               {"generation_settings", options::to_json(params, options::Fields::all)},
               {"replay", record_json(generation)}});
  if (!result.warnings.empty()) json["warnings"] = result.warnings;
  return json;
}

Json chunk_json(const Generation& generation, const Chunk& chunk) {
  const Params& params = generation.request().params;
  Json json = {{"type", "output"},
               {"index", chunk.choice},
               {"seed", *params.seed},
               {"text", chunk.text},
               {"tokens", chunk.tokens},
               {"drafted", chunk.drafted},
               {"delta", delta_json(chunk.delta)}};
  if (!chunk.probabilities.empty()) {
    json["completion_probabilities"] = probabilities_json(
        chunk.probabilities, generation.implementation().tokenizer, params.post_sampling_probs);
  }
  if (params.return_hidden_states) json["hidden_states"] = hidden_states_json(chunk);
  if (chunk.kind == Event::Kind::progress) {
    json["type"] = "progress";
    json["prompt_progress"] = progress_json(chunk.progress);
  } else if (chunk.kind == Event::Kind::finished) {
    const Completion& completion = generation.completion(chunk.choice);
    json["type"] = "finished";
    json["finish_reason"] =
        completion.stop_reason == StopReason::cancelled
            ? "cancelled"
            : finish_reason(completion.stop_reason, generation.reply(chunk.choice));
    json["timings"] = timings_json(chunk.timings, completion.draft);
  }
  return json;
}

Json replay_json(const Generation& generation) {
  const Generation::State& state = generation.implementation();
  const PinnedRequest& request = state.request;
  const ModelSettings& settings = state.settings;
  Json json = {{"format", kRecordFormat},
               {"release", settings.release},
               {"model", settings.model},
               {"digest", settings.digest},
               {"quant", settings.quant},
               {"cache_type_k", settings.cache_type_k},
               {"cache_type_v", settings.cache_type_v},
               {"runner", settings.runner},
               {"seed", *request.params.seed},
               {"n_ctx", *request.params.n_ctx}};
  if (!settings.other_options.empty())
    json.update(parse_json(settings.other_options, "the options"));
  for (const auto& [id, scale] : *request.params.lora) {
    if (scale == 0) continue;
    const LoadedAdapter& adapter = settings.adapters[id];
    json["lora"].push_back({{"id", id},
                            {"path", adapter.path},
                            {"scale", options::float_json(scale)},
                            {"digest", adapter.digest}});
  }
  if (request.template_time) {
    json["template_time"] = *request.template_time;
    json["template_digest"] = settings.template_digest;
  }
  if (!request.media.empty()) {
    json["projector"] = {{"mmproj", settings.mmproj},
                         {"image_min_tokens", settings.image_min_tokens},
                         {"image_max_tokens", settings.image_max_tokens}};
  }
  return json;
}

Json reply_fields(const chat::ReplySyntax& syntax, const Completion& completion, int choice) {
  chat::ReplyParser parser(syntax, choice);
  // As in a stream, the content is without reasoning, calls or prefill.
  std::string content = parser.push(completion.text, completion.markers).content;
  content += parser.finish(completion.stop_reason).content;
  return {{"content", std::move(content)},
          {"raw_content", completion.text},
          {"accumulated_text", parser.accumulated_text()},
          {"message", message_json(parser.reply())}};
}

Json hidden_states_json(const Output& output) {
  Json states = Json::array();
  for (const std::vector<float>& state : output.hidden_states) {
    const auto* bytes = reinterpret_cast<const char*>(state.data());
    states.push_back(to_base64({bytes, state.size() * sizeof(float)}));
  }
  return states;
}

Json timings_json(const Timings& timings, const DraftStatistics& draft) {
  Json json = {{"cache_n", timings.cache_n},
               {"prompt_n", timings.prompt_n},
               {"prompt_ms", timings.prompt_ms},
               {"prompt_per_token_ms", timings.prompt_per_token_ms()},
               {"prompt_per_second", timings.prompt_per_second()},
               {"predicted_n", timings.predicted_n},
               {"predicted_ms", timings.predicted_ms},
               {"predicted_per_token_ms", timings.predicted_per_token_ms()},
               {"predicted_per_second", timings.predicted_per_second()}};
  if (draft.drafted > 0) {
    std::vector<double> shares(draft.accepted_at_depth.begin(), draft.accepted_at_depth.end());
    for (double& share : shares) share /= draft.rounds;
    json.update({{"draft_n", draft.drafted},
                 {"draft_n_accepted", draft.accepted},
                 {"draft_acceptance", draft.acceptance()},
                 {"draft_rounds", draft.rounds},
                 {"draft_mean_yield", draft.mean_yield()},
                 {"draft_accepted_at_depth", draft.accepted_at_depth},
                 {"draft_acceptance_at_depth", shares},
                 {"draft_ms", draft.draft_ms}});
  }
  return json;
}

Json progress_json(const PromptProgress& progress) {
  return {{"total", progress.total},
          {"cache", progress.cached},
          {"processed", progress.processed},
          {"time_ms", static_cast<std::int64_t>(progress.elapsed_ms)}};
}

Json message_json(const Reply& reply) {
  Json json = {{"role", "assistant"}, {"content", reply.content}};
  if (reply.content.empty() && !reply.tool_calls.empty()) json["content"] = nullptr;
  if (!reply.reasoning_content.empty()) json["reasoning_content"] = reply.reasoning_content;
  for (const ToolCall& call : reply.tool_calls) {
    json["tool_calls"].push_back(call_json(call.id, call.name, call.arguments));
  }
  return json;
}

Json delta_json(const ReplyDelta& delta) {
  Json json = Json::object();
  if (!delta.reasoning_content.empty()) json["reasoning_content"] = delta.reasoning_content;
  if (!delta.content.empty()) json["content"] = delta.content;
  for (const ToolCallDelta& call : delta.tool_calls) {
    Json item = {{"index", call.index}};
    item.update(call.id.empty() ? Json{{"function", {{"arguments", call.arguments}}}}
                                : call_json(call.id, call.name, call.arguments));
    json["tool_calls"].push_back(std::move(item));
  }
  return json;
}

std::string_view finish_reason(StopReason reason, const Reply& reply) {
  if (reason != StopReason::end_token && reason != StopReason::stop_string) return "length";
  return reply.tool_calls.empty() ? "stop" : "tool_calls";
}

LazyText probabilities_text(std::vector<TokenProbabilities> positions, Tokenizer tokenizer,
                            bool post_sampling) {
  const auto list = std::make_shared<const ProbabilityList>(
      ProbabilityList{std::move(positions), std::move(tokenizer), post_sampling});
  return lazy_array(list->positions.size(),
                    [list](std::size_t index) { return position_text(list, index); });
}

Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling) {
  return parse_json(
      probabilities_text({positions.begin(), positions.end()}, tokenizer, post_sampling).str(),
      "the probabilities");
}

}  // namespace lockstep::protocol

std::string lockstep::Generation::to_json() const {
  return entry_point([&] {
    const auto write = [&](std::size_t choice) {
      return protocol::result_object(*this, static_cast<int>(choice)).text();
    };
    const std::size_t choices = result().choices.size();
    return (choices == 1 ? write(0) : lazy_array(choices, write)).str();
  });
}
