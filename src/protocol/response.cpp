#include "protocol/response.h"

#include <algorithm>

#include "options/tables.h"
#include "protocol/client_compat.h"
#include "protocol/result.h"

namespace lockstep::protocol {
namespace {

/// The most token probabilities in one response, alternatives included. Each takes about 100 bytes
/// of its text.
constexpr std::size_t kMaxProbabilities = std::size_t{1} << 20;

/// The most values of hidden states in one response. They take 128 MiB, and as much again as text.
constexpr std::size_t kMaxHiddenValues = std::size_t{1} << 25;

}  // namespace

Delivery read_delivery(const CallContext& call, const JsonReader& body) {
  body.refuse({"moderation", "image_data"});
  ignore_hints_for_other_servers(body);
  const JsonReader ping = body["sse_ping_interval"];
  return {
      .stream = body["stream"].get_or(false),
      .include_usage = body["stream_options"]["include_usage"].get_or(false),
      .timings_per_token = body["timings_per_token"].get_or(false),
      .return_drafted = body["return_drafted"].get_or(false) && !call.repeatable,
      .verbose = body["verbose"].get_or(false),
      .ping_interval = ping ? std::chrono::seconds(ping.integer(-1)) : call.options.ping_interval};
}

void Response::add_generation(std::shared_ptr<const Generation> generation) {
  const PinnedRequest& request = generation->request();
  const auto tokens = std::min<std::size_t>(request.prompt.size(), request.params.n_ctx);
  count_probabilities(tokens * (request.params.prompt_logprobs + 1) * request.params.n_choices);
  progress_.resize(progress_.size() + request.params.n_choices);
  generations_.push_back(std::move(generation));
}

void Response::add(Chunk chunk) {
  Progress& progress = progress_[chunk.choice];
  Reply& sum = progress.reply;
  sum.reasoning_content += chunk.delta.reasoning_content;
  sum.content += chunk.delta.content;
  // A prefill may have calls of its own, which are not part of the response.
  for (ToolCallDelta& call : chunk.delta.tool_calls) {
    if (!call.id.empty()) sum.tool_calls.push_back({call.id, call.name});
    if (sum.tool_calls.empty()) fail(ErrorKind::unsupported, "the prefill ends inside a tool call");
    sum.tool_calls.back().arguments += call.arguments;
    call.index = sum.tool_calls.size() - 1;
  }
  progress.tokens += static_cast<int>(chunk.tokens.size());
  if (!chunk.delta.reasoning_content.empty()) progress.reasoning_tokens = progress.tokens;
  for (const TokenProbabilities& position : chunk.probabilities) {
    count_probabilities(1 + position.top.size());
  }
  for (const std::vector<float>& state : chunk.hidden_states) hidden_values_ += state.size();
  if (hidden_values_ > kMaxHiddenValues) {
    fail(ErrorKind::limit_exceeded,
         "the response's hidden states would hold more than {} values; ask for fewer tokens",
         kMaxHiddenValues);
  }
  if (chunk.kind == Event::Kind::finished) ++finished_;
  write_chunk(chunk);
}

LazyText Response::finish() {
  if (!delivery_.stream) return write_whole();
  end_stream();
  return take_events();
}

void Response::write_failure(const Failure& failure) {
  emit_text(error_event(failure, ErrorShape::openai, call_.collector.warnings()));
}

void Response::emit_named(const LazyObject& data) {
  if (!delivery_.stream) return;
  const auto& type = data.fields()["type"].get_ref<const std::string&>();
  emit_text(fmt::format("event: {}\ndata: ", type) + data.text() + "\n\n");
}

void Response::count_probabilities(std::size_t count) {
  probabilities_ += count;
  if (probabilities_ <= kMaxProbabilities) return;
  fail(ErrorKind::limit_exceeded,
       "the response would hold more than {} token probabilities; ask for fewer alternatives",
       kMaxProbabilities);
}

const Completion& Response::completion(int choice) const {
  return generation_of(choice).completion(choice % params().n_choices);
}

bool Response::was_cut_short(int choice) const {
  const StopReason reason = completion(choice).stop_reason;
  return reason != StopReason::end_token && reason != StopReason::stop_string;
}

// Each result repeats the whole prompt, so those of many choices are made one at a time, as the
// client reads them.
Response::ResultWriter Response::results_of(int choice) const {
  auto fields = std::make_shared<Json>(Json{{"model", call_.model->name}});
  call_.add_warnings(*fields);
  return [generation = generations_[choice / params().n_choices], fields,
          repeatable = call_.repeatable](int index) {
    LazyObject result = result_object(*generation, index % generation->request().params.n_choices);
    result.fields().update(*fields);
    result.fields()["index"] = index;
    if (repeatable) {
      result.fields().erase("timings");
      result.fields()["tokens_cached"] = 0;
    }
    return result;
  };
}

Usage Response::usage() const {
  Usage usage;
  for (int choice = 0; choice < choices(); ++choice) {
    const Completion& done = completion(choice);
    usage.generated += done.timings.predicted_n;
    usage.reasoning += progress_[choice].reasoning_tokens;
    usage.drafted += done.draft.drafted;
    usage.accepted += done.draft.accepted;
    if (choice % params().n_choices != 0) continue;
    usage.prompt += static_cast<int>(generation_of(choice).result().prompt.size());
    usage.cached += done.timings.cache_n;
  }
  if (call_.repeatable) usage.cached = usage.drafted = usage.accepted = 0;
  return usage;
}

void Response::add_report(LazyObject& response) const {
  const Result& first = generations_.front()->result();
  bool truncated = false;
  for (int choice = 0; choice < choices(); ++choice) truncated |= completion(choice).truncated;
  Json& fields = response.fields();
  fields["seed"] = first.seed;
  fields["exact"] = first.exact;
  fields["truncated"] = truncated;
  if (!call_.repeatable)
    fields["timings"] = timings_json(completion(0).timings, completion(0).draft);

  // The prompts of a request are pinned alike, except that only one with media names the projector.
  const auto with_media = std::ranges::find_if(
      generations_, [](const auto& generation) { return !generation->request().media.empty(); });
  Json replay = replay_json(with_media != generations_.end() ? **with_media : generation_of(0));
  Json& defaults = replay["defaults"] =
      options::to_json(call_.model->engine->options().defaults, options::Fields::deciding);
  // A tenant may have set default scales of its own.
  if (defaults.contains("lora")) {
    defaults["lora"] =
        options::table<Params>().find("lora")->write(generation_of(0).request().params);
  }
  if (generation_of(0).request().template_time) {
    defaults.update(options::to_json(call_.options.chat, options::Fields::deciding));
  } else if (call_.options.spm_infill) {
    defaults["spm_infill"] = true;
  }
  fields["replay"] = std::move(replay);
  call_.add_warnings(fields);

  if (!delivery_.verbose) return;
  const auto write = [results = results_of(0)](std::size_t choice) {
    return results(static_cast<int>(choice)).text();
  };
  response.set("__verbose",
               params().n_choices == 1 ? write(0) : lazy_array(params().n_choices, write));
}

bool Response::reports_tokens() const {
  return params().n_probs > 0 || params().return_tokens || params().return_hidden_states ||
         delivery_.return_drafted;
}

void Response::add_tokens(LazyObject& object, const Output& output) const {
  Json& fields = object.fields();
  if (params().return_tokens) fields["tokens"] = output.tokens;
  if (delivery_.return_drafted) fields["drafted"] = output.drafted;
  if (params().return_hidden_states) fields["hidden_states"] = hidden_states_json(output);
  if (output.probabilities.empty() || fields.contains("logprobs")) return;
  object.set("completion_probabilities",
             probabilities_text(output.probabilities, call_.model->tokenizer,
                                params().post_sampling_probs));
}

void Response::add_progress(Json& event, const Chunk& chunk) const {
  event["seed"] = *params().seed;
  if (chunk.kind == Event::Kind::progress) {
    event["prompt_progress"] = progress_json(chunk.progress);
  } else if (delivery_.timings_per_token) {
    event["timings"] = timings_json(chunk.timings);
  }
}

LazyText Response::logprobs_text(std::span<const TokenProbabilities> positions) const {
  std::vector<TokenProbabilities> shown;
  shown.reserve(positions.size());
  for (const TokenProbabilities& position : positions) {
    shown.push_back(delivery_.without_alternatives ? TokenProbabilities{position.chosen}
                                                   : position);
  }
  return probabilities_text(std::move(shown), call_.model->tokenizer, params().post_sampling_probs);
}

Json arguments_object(const std::string& arguments) {
  const Json parsed = Json::accept(arguments) ? parse_json(arguments, "the arguments") : Json();
  return parsed.is_object() ? parsed : Json::object();
}

void BlockResponse::write_chunk(const Chunk& chunk) {
  // The end of the open call comes before any text that arrives with it.
  for (const ToolCallDelta& call : chunk.delta.tool_calls) {
    if (call.id.empty()) grow(call.arguments);
  }
  add_text(ReplyBlock::Kind::reasoning, chunk.delta.reasoning_content);
  add_text(ReplyBlock::Kind::text, chunk.delta.content);
  for (const ToolCallDelta& call : chunk.delta.tool_calls) {
    if (call.id.empty()) continue;
    open_block({.kind = ReplyBlock::Kind::call, .call_id = call.id, .name = call.name});
    grow(call.arguments);
  }
}

void BlockResponse::add_text(ReplyBlock::Kind kind, const std::string& text) {
  if (text.empty()) return;
  if (!is_open_ || blocks_.back().kind != kind) open_block({.kind = kind});
  grow(text);
}

void BlockResponse::open_block(ReplyBlock block) {
  close_block();
  is_open_ = true;
  opened(blocks_.emplace_back(std::move(block)));
}

void BlockResponse::close_block() {
  if (std::exchange(is_open_, false)) closed(blocks_.back());
}

void BlockResponse::grow(const std::string& text) {
  if (text.empty()) return;
  blocks_.back().text += text;
  grew(blocks_.back(), text);
}

}  // namespace lockstep::protocol
