#include "server/run.h"

#include <algorithm>
#include <stop_token>

#include "protocol/probabilities_json.h"
#include "protocol/result_json.h"
#include "sampling/param_table.h"

namespace lockstep::server {
namespace {

/// Events are sent together while more are ready, up to this much.
constexpr std::size_t kMaxUnsentBytes = std::size_t{64} << 10;

void append_delta(Reply& reply, const ReplyDelta& delta) {
  reply.reasoning_content += delta.reasoning_content;
  reply.content += delta.content;
  for (const ToolCallDelta& part : delta.tool_calls) {
    if (part.index == reply.tool_calls.size()) reply.tool_calls.push_back({part.id, part.name});
    reply.tool_calls.at(part.index).arguments += part.arguments;
  }
}

}  // namespace

Delivery::Delivery(Call& call) {
  Body& body = call.body;
  stream = body.take_flag("stream").value_or(false);
  if (stream && !call.request.send_events) {
    fail(ErrorKind::invalid_argument, "stream is true, but this response cannot be streamed");
  }
  include_usage = body.take_object("stream_options").take_flag("include_usage").value_or(false);
  timings_per_token = body.take_flag("timings_per_token").value_or(false);
  return_drafted = body.take_flag("return_drafted").value_or(false) && !call.request.repeatable;
  verbose = body.take_flag("verbose").value_or(false);
  const std::optional<int> seconds = body.take_integer("sse_ping_interval", -1);
  ping_interval = seconds ? std::chrono::seconds(*seconds) : call.context.options.ping_interval;

  body.refuse({"lora", "moderation", "image_data"});
  body.skip({"model", "user", "metadata", "store", "service_tier", "safety_identifier",
             "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "id_slot",
             "n_cache_reuse", "reasoning_control", "backend_sampling"});
}

Run::Run(Call& call, const Delivery& delivery, const std::vector<Prompt>& prompts, Params params)
    : call_(call), delivery_(delivery) {
  Context& context = call.context;
  params = params.over(context.engine().options().defaults);
  if (call.request.seed && sampling::asks_for_random_seed(params)) params.seed = *call.request.seed;
  sampling::pin_seed(params);  // once, so that one seed repeats every prompt's answer
  per_prompt_ = params.n_choices;
  if (prompts.size() * per_prompt_ > kMaxChoices) {
    fail(ErrorKind::limit_exceeded, "the request asks for {} choices in all; the limit is {}",
         prompts.size() * per_prompt_, kMaxChoices);
  }
  if (call.place) call.place->widen(static_cast<int>(prompts.size()));
  for (const Prompt& prompt : prompts) start(prompt, params);
  progress_.resize(prompts.size() * per_prompt_);
  unfinished_ = choices();

  const std::lock_guard lock(context.runs_mutex);
  number_ = call.tenant.runs_started++;
  listed_ = context.runs.insert(context.runs.end(), this);
}

Run::~Run() {
  for (const std::shared_ptr<Generation>& generation : generations_) {
    generation->cancel();
    generation->on_ready({});
  }
  const std::lock_guard lock(call_.context.runs_mutex);
  call_.context.runs.erase(listed_);
}

void Run::start(const Prompt& prompt, const Params& params) {
  call_.check_wanted();
  Generation& generation = *generations_.emplace_back(std::make_shared<Generation>(
      call_.context.engine().generate(prompt, params, call_.request.tenant)));
  const auto tokens =
      std::min<std::size_t>(generation.request().prompt.size(), generation.request().params.n_ctx);
  count_probabilities(tokens * (params.prompt_logprobs + 1) * per_prompt_);
  generation.on_ready([this] { wake(); });
}

std::optional<Chunk> Run::next() {
  while (!finished()) {
    call_.check_wanted();
    std::optional<Chunk> chunk = poll();
    const std::size_t unsent = call_.unsent_bytes();
    if (delivery_.stream && (!chunk || unsent > kMaxUnsentBytes)) {
      if (unsent > 0) last_sent_ = Clock::now();
      call_.flush();
    }
    if (chunk) return chunk;
    wait();
  }
  return std::nullopt;
}

std::optional<Chunk> Run::poll() {
  for (std::size_t tried = 0; tried < generations_.size(); ++tried) {
    Generation& generation = *generations_[turn_];
    if (std::optional<Chunk> chunk = generation.ready() ? generation.next() : std::nullopt) {
      chunk->choice += static_cast<int>(turn_) * per_prompt_;
      record(*chunk);
      return chunk;
    }
    turn_ = (turn_ + 1) % generations_.size();
  }
  return std::nullopt;
}

void Run::record(Chunk& chunk) {
  Progress& progress = progress_[chunk.choice];
  // A prefill may have calls of its own, which are not part of the response.
  for (ToolCallDelta& call : chunk.delta.tool_calls) {
    if (!call.id.empty()) ++progress.calls;
    if (progress.calls == 0) fail(ErrorKind::unsupported, "the prefill ends inside a tool call");
    call.index = progress.calls - 1;
  }
  append_delta(progress.reply, chunk.delta);
  progress.tokens += static_cast<int>(chunk.tokens.size());
  generated_ += static_cast<int>(chunk.tokens.size());
  if (!chunk.delta.reasoning_content.empty()) progress.reasoning_tokens = progress.tokens;
  for (const TokenProbabilities& position : chunk.probabilities) {
    count_probabilities(1 + position.top.size());
  }
  if (chunk.kind != Event::Kind::finished) return;
  --unfinished_;
  call_.tenant.metrics.count_choice(completion(chunk.choice));
}

void Run::count_probabilities(std::size_t count) {
  probabilities_ += count;
  if (probabilities_ <= kMaxProbabilities) return;
  fail(ErrorKind::limit_exceeded,
       "the response would hold more than {} token probabilities; ask for fewer alternatives",
       kMaxProbabilities);
}

void Run::wake() {
  {
    const std::lock_guard lock(mutex_);
    has_news_ = true;
  }
  woken_.notify_one();
}

void Run::wait() {
  const bool pings = delivery_.stream && delivery_.ping_interval.count() > 0;
  const Clock::time_point ping =
      pings ? last_sent_ + delivery_.ping_interval : Clock::time_point::max();
  const std::stop_callback on_stop(call_.request.stop, [this] { wake(); });
  std::unique_lock lock(mutex_);
  woken_.wait_until(lock, std::min(ping, call_.deadline), [this] { return has_news_; });
  has_news_ = false;
  if (call_.unsent_bytes() == 0 && Clock::now() >= ping) call_.emit_text(":\n\n");
}

void Run::cancel_prompt_of(int choice) { generations_[choice / per_prompt_]->cancel(); }

void Run::end_reasoning() {
  for (const std::shared_ptr<Generation>& generation : generations_) generation->end_reasoning();
}

const Completion& Run::completion(int choice) const {
  return generation_of(choice).completion(choice % per_prompt_);
}

bool Run::was_cut_short(int choice) const {
  const StopReason reason = completion(choice).stop_reason;
  return reason != StopReason::end_token && reason != StopReason::stop_string;
}

Usage Run::usage() const {
  Usage usage;
  for (int choice = 0; choice < choices(); ++choice) {
    const Completion& done = completion(choice);
    usage.generated += done.timings.predicted_n;
    usage.reasoning += progress_[choice].reasoning_tokens;
    usage.drafted += done.draft.drafted;
    usage.accepted += done.draft.accepted;
    if (choice % per_prompt_ != 0) continue;
    usage.prompt += static_cast<int>(generation_of(choice).result().prompt.size());
    usage.cached += done.timings.cache_n;
  }
  if (call_.request.repeatable) usage.cached = usage.drafted = usage.accepted = 0;
  return usage;
}

void Run::add_report(LazyObject& response) const {
  const Result& first = generations_.front()->result();
  bool truncated = false;
  for (int choice = 0; choice < choices(); ++choice) truncated |= completion(choice).truncated;
  Json& fields = response.fields();
  fields["seed"] = first.seed;
  fields["exact"] = first.exact;
  fields["truncated"] = truncated;
  if (!call_.request.repeatable) {
    fields["timings"] = protocol::timings_json(completion(0).timings, completion(0).draft);
  }
  fields["replay"] = replay();
  add_warnings(fields, call_.warnings());
  if (!delivery_.verbose) return;
  const auto write = [results = results_of(0)](std::size_t choice) {
    return results->object(static_cast<int>(choice)).text();
  };
  response.set("__verbose", per_prompt_ == 1 ? write(0) : lazy_array(per_prompt_, write));
}

/// The prompts of a request are pinned alike, except that only one with media names the projector.
Json Run::replay() const {
  const auto with_media = std::ranges::find_if(
      generations_, [](const auto& generation) { return !generation->request().media.empty(); });
  return protocol::replay_json(with_media != generations_.end() ? **with_media : generation_of(0));
}

std::shared_ptr<const PromptResults> Run::results_of(int choice) const {
  return std::make_shared<const PromptResults>(call_, generations_[choice / per_prompt_]);
}

void Run::add_tokens(LazyObject& object, const Output& output) const {
  Json& fields = object.fields();
  if (params().return_tokens) fields["tokens"] = output.tokens;
  if (delivery_.return_drafted) fields["drafted"] = output.drafted;
  if (output.probabilities.empty() || fields.contains("logprobs")) return;
  object.set("completion_probabilities",
             protocol::probabilities_text(output.probabilities, call_.context.tokenizer(),
                                          params().post_sampling_probs));
}

void Run::add_progress(Json& event, const Chunk& chunk) const {
  event["seed"] = *params().seed;
  if (chunk.kind == Event::Kind::progress) {
    event["prompt_progress"] = protocol::progress_json(chunk.progress);
  } else if (delivery_.timings_per_token) {
    event["timings"] = protocol::timings_json(chunk.timings);
  }
}

}  // namespace lockstep::server
