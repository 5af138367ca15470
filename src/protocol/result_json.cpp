// The /completion result: llama-server's fields, and all that it takes to run the request again.

#include "protocol/result_json.h"

#include <nlohmann/json.hpp>

#include "api/generation_state.h"
#include "base/base64.h"
#include "protocol/openai.h"
#include "sampling/param_table.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {
namespace protocol {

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

namespace {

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

/// The part of `replay` that every route has.
Json pinned_json(const Generation::State& state) {
  const PinnedRequest& request = state.request.pinned;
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

/// A result stands without its request, so it also has the prompt and how its output is read.
Json record_json(const Generation::State& state) {
  const PinnedRequest& request = state.request.pinned;
  Json json = pinned_json(state);
  json["reasoning_is_parsed"] = request.reasoning_is_parsed;
  if (!request.params.return_tokens) return json;
  json["prompt_tokens"] = request.prompt;
  if (!request.reply_layout.empty()) json["reply"] = parse_json(request.reply_layout, "the layout");
  for (const Media& media : request.media) json["media"].push_back(to_base64(media.bytes()));
  return json;
}

/// The fields that every choice has alike.
Json request_json(const Generation::State& state, const Result& result) {
  const PinnedRequest& request = state.request.pinned;
  Json json = {{"model", state.settings.model},
               {"seed", result.seed},
               {"exact", result.exact},
               {"prompt", state.tokenizer.implementation().decode(request.prompt)},
               {"generation_settings", params_to_json(request.params, sampling::Fields::all)},
               {"replay", record_json(state)}};
  if (!result.warnings.empty()) json["warnings"] = result.warnings;
  return json;
}

Json choice_json(const Generation::State& state, const Result& result, int index) {
  const Completion& completion = result.choices[index];
  const Params& params = state.request.pinned.params;
  Json json = {{"index", index},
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
               {"timings", protocol::timings_json(completion.timings, completion.draft)}};
  if (state.request.syntax) json.update(reply_fields(*state.request.syntax, completion, index));
  return json;
}

}  // namespace

Json reply_fields(const chat::ReplySyntax& syntax, const Completion& completion, int choice) {
  chat::ReplyParser parser(syntax, choice);
  // As in a stream, the content is without reasoning, calls or prefill.
  std::string content = parser.push(completion.text, completion.markers).content;
  content += parser.finish(completion.stop_reason).content;
  return {{"content", std::move(content)},
          {"raw_content", completion.text},
          {"accumulated_text", parser.accumulated_text()},
          {"message", to_json(parser.reply())}};
}

Json replay_json(const Generation& generation) {
  const Generation::State& state = generation.implementation();
  Json json = pinned_json(state);
  json["defaults"] = params_to_json(*state.defaults, sampling::Fields::deciding);
  return json;
}

Json result_json(const Generation& generation, int choice) {
  return result_json(generation, generation.result(), choice);
}

Json result_json(const Generation& generation, const Result& result, int choice) {
  Json json = choice_json(generation.implementation(), result, choice);
  json.update(request_json(generation.implementation(), result));
  return json;
}

}  // namespace protocol

}  // namespace lockstep
