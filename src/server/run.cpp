#include "server/run.h"

#include <algorithm>

#include "options/tables.h"
#include "protocol/routes.h"
#include "server/lora_routes.h"

namespace lockstep::server {
namespace {

/// Events are sent together while more are ready, up to this much.
constexpr std::size_t kMaxUnsentBytes = std::size_t{64} << 10;

}  // namespace

Run::Run(Call& call, protocol::GenerationRequest request) : call_(call) {
  auto& [prompts, params, response] = request;
  call.response = std::move(response);
  const bool streams = call.response->delivery().stream;
  if (streams && !call.request.send_events) {
    fail(ErrorKind::invalid_argument, "stream is true, but this response cannot be streamed");
  }
  // A whole reply is the sum of its deltas. So the format that leaves thinking in the deltas'
  // content must apply to streams alone.
  if (auto* chat = std::get_if<Conversation>(&prompts.front());
      chat != nullptr && !streams &&
      chat->options.reasoning_format == ReasoningFormat::deepseek_legacy) {
    chat->options.reasoning_format = ReasoningFormat::automatic;
  }
  Engine& engine = *call.model->engine;
  const Params& defaults = engine.options().defaults;
  const std::size_t choices =
      prompts.size() * (params.n_choices.is_set() ? params : defaults).n_choices;
  if (choices > protocol::kMaxChoices) {
    fail(ErrorKind::limit_exceeded, "the request asks for {} choices in all; the limit is {}",
         choices, protocol::kMaxChoices);
  }
  call.place->widen(static_cast<int>(prompts.size()));
  if (call.request.seed &&
      options::asks_for_random_seed(params.seed.is_set() ? params : defaults)) {
    params.seed = *call.request.seed;
  }
  if (params.lora->empty()) params.lora = posted_lora(call);
  for (const Prompt& prompt : prompts) {
    call.check_wanted();
    const auto& generation = generations_.emplace_back(
        std::make_shared<Generation>(engine.generate(prompt, params, call.request.tenant)));
    call.response->add_generation(generation);
    params.seed = generation->request().params.seed;  // so that one seed repeats every answer
  }
  const std::lock_guard lock(call.service.runs_mutex);
  number_ = call.tenant.runs_started++;
  listed_ = call.service.runs.insert(call.service.runs.end(), this);
}

Run::~Run() {
  for (const std::shared_ptr<Generation>& generation : generations_) {
    generation->cancel();
    generation->on_ready({});
  }
  const std::lock_guard lock(call_.service.runs_mutex);
  call_.service.runs.erase(listed_);
}

HttpResponse Run::respond() {
  for (const auto& generation : generations_) generation->on_ready([this] { wake(); });
  protocol::Response& response = *call_.response;
  const bool streams = response.delivery().stream;
  response.begin();
  while (!response.finished()) {
    call_.check_wanted();
    const bool has_more = poll();
    const std::size_t unsent = response.unsent_bytes();
    if (streams && (has_more ? unsent > kMaxUnsentBytes : unsent > 0 || !call_.is_streaming)) {
      last_sent_ = Clock::now();
      call_.is_streaming = true;
      call_.request.send_events(response.take_events());
    }
    if (!has_more) wait();
  }
  HttpResponse last{.body = response.finish()};
  if (response.delivery().is_plain_text) last.content_type = "text/plain; charset=utf-8";
  if (streams) last.content_type = stream_form(call_.request.path).content_type;
  return last;
}

bool Run::poll() {
  for (std::size_t tried = 0; tried < generations_.size(); ++tried) {
    Generation& generation = *generations_[polled_];
    if (std::optional<Chunk> chunk = generation.ready() ? generation.next() : std::nullopt) {
      if (chunk->kind == Event::Kind::finished) {
        call_.tenant.metrics.count_choice(generation.completion(chunk->choice));
      }
      generated_ += static_cast<int>(chunk->tokens.size());
      chunk->choice += static_cast<int>(polled_) * generation.request().params.n_choices;
      call_.response->add(std::move(*chunk));
      return true;
    }
    polled_ = (polled_ + 1) % generations_.size();
  }
  return false;
}

void Run::wake() {
  {
    const std::lock_guard lock(mutex_);
    has_news_ = true;
  }
  woken_.notify_one();
}

void Run::wait() {
  protocol::Response& response = *call_.response;
  const std::chrono::seconds interval = response.delivery().ping_interval;
  const bool pings = response.delivery().stream && interval.count() > 0;
  const Clock::time_point ping = pings ? last_sent_ + interval : Clock::time_point::max();
  const std::stop_callback on_stop(call_.request.stop, [this] { wake(); });
  std::unique_lock lock(mutex_);
  woken_.wait_until(lock, waitable(std::min(ping, call_.deadline)), [this] { return has_news_; });
  has_news_ = false;
  if (Clock::now() >= ping) response.emit_text(":\n\n");
}

Json Run::slot_json() const {
  const Params& params = generations_.front()->request().params;
  const int choices = static_cast<int>(generations_.size()) * params.n_choices;
  return protocol::busy_slot_json(number_, params, choices, generated_);
}

void Run::end_reasoning() {
  for (const std::shared_ptr<Generation>& generation : generations_) generation->end_reasoning();
}

}  // namespace lockstep::server
