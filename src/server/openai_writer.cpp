#include "server/openai_writer.h"

#include "api/result_json.h"
#include "lockstep/version.h"

namespace lockstep::server {

HttpResponse ChoicesWriter::respond() {
  if (delivery_.stream) return stream();
  while (run_.next()) continue;
  Json choices = Json::array();
  for (int index = 0; index < run_.choices(); ++index) {
    Json& choice = choices.emplace_back(choice_json(index, whole(index), run_.completion(index)));
    choice["finish_reason"] = finish_reason(index);
    if (run_.params().prompt_logprobs < 0) continue;
    choice["prompt_probabilities"] = api::probabilities_json(
        run_.generation_of(index).result().prompt_probabilities, call_.context.tokenizer());
  }
  Json response = envelope(names_.whole, std::move(choices));
  response["usage"] = usage_json();
  run_.add_report(response);
  return json_response(response);
}

HttpResponse ChoicesWriter::stream() {
  for (int index = 0; index < run_.choices(); ++index) {
    const Json fields = opening(index);
    if (fields.is_null()) continue;
    call_.emit(envelope(names_.chunk, Json::array({choice_json(index, fields, {})})));
  }
  while (const std::optional<Chunk> chunk = run_.next()) send(*chunk);
  if (delivery_.include_usage) {
    Json event = envelope(names_.chunk, Json::array());
    event["usage"] = usage_json();
    run_.add_report(event);
    call_.emit(event);
  }
  call_.emit_text("data: [DONE]\n\n");
  return call_.end_stream();
}

void ChoicesWriter::send(const Chunk& chunk) {
  const bool reports_tokens =
      run_.params().n_probs > 0 || run_.params().return_tokens || delivery_.return_drafted;
  if (chunk.kind == Event::Kind::output && chunk.delta.empty() && !reports_tokens) return;
  if (chunk.kind == Event::Kind::finished && !chunk.delta.empty()) {
    // Some clients read no text from the chunk that has the finish reason.
    Chunk part = chunk;
    part.kind = Event::Kind::output;
    send(part);
    part.kind = Event::Kind::finished;
    part.delta = {};
    return send(part);
  }
  Json choice = choice_json(chunk.choice, piece(chunk), chunk);
  const bool ends = chunk.kind == Event::Kind::finished;
  if (ends) choice["finish_reason"] = finish_reason(chunk.choice);
  Json event = envelope(names_.chunk, Json::array({std::move(choice)}));
  run_.add_progress(event, chunk);
  if (ends && run_.finished()) run_.add_report(event);
  call_.emit(event);
}

Json ChoicesWriter::choice_json(int index, const Json& fields, const Output& output) const {
  Json choice = {{"index", index}, {"finish_reason", nullptr}, {"logprobs", nullptr}};
  choice.update(fields);
  run_.add_tokens(choice, output);
  return choice;
}

Json ChoicesWriter::envelope(std::string_view object, Json choices) const {
  const Context& context = call_.context;
  return {{"id", fmt::format("{}-{}", names_.id_prefix, call_.id)},
          {"object", object},
          {"created", call_.created},
          {"model", context.name_of(context.main_model())},
          {"system_fingerprint", fmt::format("lockstep-{}", version())},
          {"choices", std::move(choices)}};
}

Json ChoicesWriter::usage_json() const {
  const Usage usage = run_.usage();
  Json details = {{"reasoning_tokens", usage.reasoning}};
  if (run_.params().prediction.is_set()) {
    details["accepted_prediction_tokens"] = usage.accepted;
    details["rejected_prediction_tokens"] = usage.drafted - usage.accepted;
  }
  return {{"prompt_tokens", usage.prompt},
          {"completion_tokens", usage.generated},
          {"total_tokens", usage.prompt + usage.generated},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached}}},
          {"completion_tokens_details", std::move(details)}};
}

std::string_view ChoicesWriter::finish_reason(int choice) const {
  if (run_.was_cut_short(choice)) return "length";
  return run_.reply(choice).tool_calls.empty() ? "stop" : "tool_calls";
}

bool raise_zero_alternatives(Body& body, const std::string& name) {
  const Json* count = optional_field(body.json(), name);
  if (count == nullptr || *count != 0) return false;
  body.set(name, 1);
  return true;
}

Json logprobs_json(const Call& call, const Run& run, std::span<const TokenProbabilities> positions,
                   bool without_alternatives) {
  std::vector<TokenProbabilities> bare;
  if (without_alternatives) {
    for (const TokenProbabilities& position : positions) bare.push_back({position.chosen});
    positions = bare;
  }
  return api::probabilities_json(positions, call.context.tokenizer(),
                                 run.params().post_sampling_probs);
}

}  // namespace lockstep::server
