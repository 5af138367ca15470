#include "server/routes/openai_writer.h"

#include "lockstep/version.h"
#include "protocol/probabilities_json.h"
#include "protocol/result_json.h"

namespace lockstep::server {

namespace {

LazyObject choice_object(int index) {
  return LazyObject(Json{{"index", index}, {"finish_reason", nullptr}, {"logprobs", nullptr}});
}

}  // namespace

HttpResponse ChoicesWriter::respond() {
  if (delivery_.stream) return stream();
  while (run_.next()) continue;
  std::vector<LazyText> choices;
  for (int index = 0; index < run_.choices(); ++index) {
    LazyObject choice = choice_object(index);
    choice.fields()["finish_reason"] = finish_reason(index);
    add_whole(choice, index);
    run_.add_tokens(choice, run_.completion(index));
    if (run_.params().prompt_logprobs >= 0) {
      choice.set(
          "prompt_probabilities",
          protocol::probabilities_text(run_.generation_of(index).result().prompt_probabilities,
                                       call_.context.tokenizer()));
    }
    choices.push_back(choice.text());
  }
  LazyObject response = envelope(names_.whole, std::move(choices));
  response.fields()["usage"] = usage_json();
  run_.add_report(response);
  return {.body = response.text()};
}

HttpResponse ChoicesWriter::stream() {
  for (int index = 0; index < run_.choices(); ++index) {
    LazyObject choice = choice_object(index);
    if (!add_opening(choice, index)) continue;
    run_.add_tokens(choice, {});
    call_.emit(envelope(names_.chunk, {choice.text()}).text());
  }
  while (const std::optional<Chunk> chunk = run_.next()) send(*chunk);
  if (delivery_.include_usage) {
    LazyObject event = envelope(names_.chunk, {});
    event.fields()["usage"] = usage_json();
    run_.add_report(event);
    call_.emit(event.text());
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
  LazyObject choice = choice_object(chunk.choice);
  add_piece(choice, chunk);
  run_.add_tokens(choice, chunk);
  const bool ends = chunk.kind == Event::Kind::finished;
  if (ends) choice.fields()["finish_reason"] = finish_reason(chunk.choice);
  LazyObject event = envelope(names_.chunk, {choice.text()});
  run_.add_progress(event.fields(), chunk);
  if (ends && run_.finished()) run_.add_report(event);
  call_.emit(event.text());
}

LazyObject ChoicesWriter::envelope(std::string_view object, std::vector<LazyText> choices) const {
  const Context& context = call_.context;
  LazyObject response(Json{{"id", fmt::format("{}-{}", names_.id_prefix, call_.id)},
                           {"object", object},
                           {"created", call_.created},
                           {"model", context.name_of(context.main_model())},
                           {"system_fingerprint", fmt::format("lockstep-{}", version())}});
  response.set("choices", lazy_array(std::move(choices)));
  return response;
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

LazyText logprobs_text(const Call& call, const Run& run,
                       std::span<const TokenProbabilities> positions, bool without_alternatives) {
  std::vector<TokenProbabilities> shown;
  shown.reserve(positions.size());
  for (const TokenProbabilities& position : positions) {
    shown.push_back(without_alternatives ? TokenProbabilities{position.chosen} : position);
  }
  return protocol::probabilities_text(std::move(shown), call.context.tokenizer(),
                                      run.params().post_sampling_probs);
}

}  // namespace lockstep::server
