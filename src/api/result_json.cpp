// The /completion result: llama-server's fields, and all that it takes to run the request again.

#include "api/result_json.h"

#include <nlohmann/json.hpp>

#include "api/generation_state.h"
#include "base/base64.h"
#include "chat/openai.h"
#include "sampling/param_table.h"
#include "text/tokenizer.h"
#include "text/utf8_gate.h"

namespace lockstep {
namespace api {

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

Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling) {
  const auto score_json = [&](const TokenScore& score) {
    const std::string_view piece = tokenizer.piece(score.token);
    return Json{{"id", score.token},
                {"token", text::to_valid_utf8(piece)},
                {"bytes", std::vector<std::uint8_t>(piece.begin(), piece.end())},
                {post_sampling ? "prob" : "logprob", score.value}};
  };
  const char* top_name = post_sampling ? "top_probs" : "top_logprobs";
  Json list = Json::array();
  for (const TokenProbabilities& position : positions) {
    Json& top = list.emplace_back(score_json(position.chosen))[top_name] = Json::array();
    for (const TokenScore& score : position.top) top.push_back(score_json(score));
  }
  return list;
}

}  // namespace api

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

void add_media(const PinnedRequest& request, const ModelSettings& settings, Json& replay) {
  replay["projector"] = {{"mmproj", settings.mmproj},
                         {"image_min_tokens", settings.image_min_tokens},
                         {"image_max_tokens", settings.image_max_tokens}};
  if (!request.params.return_tokens) return;
  for (const Media& media : request.media) replay["media"].push_back(to_base64(media.bytes()));
}

/// The fields that every choice has alike.
Json request_json(const Generation::State& state, const Result& result) {
  const PinnedRequest& request = state.request.pinned;
  const ModelSettings& settings = state.settings;
  Json json = {{"model", settings.model},
               {"seed", result.seed},
               {"exact", result.exact},
               {"prompt", state.tokenizer.implementation().decode(request.prompt)},
               {"generation_settings", params_to_json(request.params, sampling::Fields::all)},
               {"replay",
                {{"format", kRecordFormat},
                 {"release", settings.release},
                 {"quant", settings.quant},
                 {"cache_type_k", settings.cache_type_k},
                 {"cache_type_v", settings.cache_type_v},
                 {"runner", settings.runner},
                 {"reasoning_is_parsed", request.reasoning_is_parsed}}}};
  if (request.template_time) json["replay"]["template_time"] = *request.template_time;
  if (request.params.return_tokens) json["replay"]["prompt_tokens"] = request.prompt;
  if (!request.media.empty()) add_media(request, settings, json["replay"]);
  if (request.params.prompt_logprobs >= 0) {
    json["prompt_probabilities"] =
        api::probabilities_json(result.prompt_probabilities, state.tokenizer);
  }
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
               {"timings", api::timings_json(completion.timings, completion.draft)}};
  if (params.n_probs > 0) {
    json["completion_probabilities"] = api::probabilities_json(
        completion.probabilities, state.tokenizer, params.post_sampling_probs);
  }
  if (state.request.syntax) {
    // As in a stream, the content is without reasoning, calls or prefill.
    chat::ReplyParser parser = state.make_parser(index);
    const std::string start = parser.push(completion.text, completion.markers).content;
    json["content"] = start + parser.finish(completion.stop_reason).content;
    json["raw_content"] = completion.text;
    json["accumulated_text"] = parser.accumulated_text();
    json["message"] = chat::to_json(parser.reply());
  }
  return json;
}

}  // namespace

std::string Generation::to_json() const {
  const Result& finished = result();
  const Json shared = request_json(*state_, finished);
  Json choices = Json::array();
  for (int index = 0; index < std::ssize(finished.choices); ++index) {
    choices.emplace_back(choice_json(*state_, finished, index)).update(shared);
  }
  return dump_json(choices.size() == 1 ? choices.front() : choices);
}

}  // namespace lockstep
