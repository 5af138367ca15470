#include "engine/loop/channel.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/typed_errors.h"
#include "lockstep/stream.h"

namespace lockstep::engine {
namespace {

constexpr std::size_t kUsualBytesPerToken = 8;
constexpr std::size_t kUsualChoices = 16;

}  // namespace

Channel::Channel(Result result, std::size_t expected_tokens)
    : result_(std::move(result)),
      read_(result_.choices.size()),
      finished_(result_.choices.size()),
      unfinished_(result_.choices.size()) {
  records_.reserve((expected_tokens + 1) * std::min(result_.choices.size(), kUsualChoices));
  for (Completion& choice : result_.choices) {
    choice.tokens.reserve(expected_tokens);
    choice.drafted.reserve(expected_tokens);
    choice.text.reserve(expected_tokens * kUsualBytesPerToken);
  }
}

template <class Change>
void Channel::publish(Change change) {
  {
    const std::lock_guard lock(mutex_);
    if (failure_) return;
    change();
  }
  changed_.notify_all();
  const std::lock_guard lock(wake_mutex_);
  if (wake_) wake_();
}

template <class Condition>
void Channel::await(std::unique_lock<std::mutex>& lock, Condition condition) {
  while (!condition()) {
    if (failure_) throw Error(failure_->kind, failure_->message);
    changed_.wait(lock);
  }
}

void Channel::add_progress(const PromptProgress& progress) {
  publish([&] { records_.push_back({.kind = Event::Kind::progress, .progress = progress}); });
}

void Channel::set_prompt_probabilities(std::vector<TokenProbabilities> probabilities) {
  publish([&] {
    result_.prompt_probabilities = std::move(probabilities);
    prompt_scored_ = true;
  });
}

void Channel::add_output(int choice, Output& output, const Timings& timings) {
  if (output.text.empty() && output.tokens.empty()) return;
  publish([&] {
    Output& all = result_.choices[choice];
    for (const Marker& marker : output.markers) {
      all.markers.push_back({marker.token, all.text.size() + marker.offset, marker.size});
    }
    all.text += output.text;
    all.tokens.insert(all.tokens.end(), output.tokens.begin(), output.tokens.end());
    all.drafted.insert(all.drafted.end(), output.drafted.begin(), output.drafted.end());
    std::ranges::move(output.probabilities, std::back_inserter(all.probabilities));
    std::ranges::move(output.hidden_states, std::back_inserter(all.hidden_states));
    records_.push_back({.choice = choice,
                        .end = {all.text.size(), all.tokens.size(), all.markers.size()},
                        .timings = timings});
  });
  output.text.clear();
  output.tokens.clear();
  output.drafted.clear();
  output.probabilities.clear();
  output.hidden_states.clear();
  output.markers.clear();
}

void Channel::finish(int choice, Completion ending) {
  publish([&] {
    records_.push_back(
        {.kind = Event::Kind::finished, .choice = choice, .timings = ending.timings});
    Completion& completion = result_.choices[choice];
    std::swap<Output>(ending, completion);
    completion = std::move(ending);
    finished_[choice] = true;
    --unfinished_;
  });
}

void Channel::fail(ErrorKind kind, std::string_view message) noexcept {
  cancel();  // which ends the other choices
  try {
    publish([&] { failure_ = {kind, std::string(message)}; });
  } catch (...) {
    abandon();
  }
}

void Channel::abandon() noexcept {
  cancel();
  // The message is short enough to be stored inside the string.
  publish([&] { failure_ = {ErrorKind::out_of_memory, "out of memory"}; });
}

std::optional<Event> Channel::next() {
  std::unique_lock lock(mutex_);
  await(lock, [&] { return readable(); });
  if (next_record_ == records_.size()) return std::nullopt;
  const Record& record = records_[next_record_];
  Event event;
  event.kind = record.kind;
  event.choice = record.choice;
  event.progress = record.progress;
  event.timings = record.timings;
  if (record.kind == Event::Kind::output) {
    cut_output(record, event);
    read_[record.choice] = record.end;  // only now, so that a call that fails can be repeated
  }
  if (++next_record_ == records_.size()) {
    records_.clear();
    next_record_ = 0;
  }
  return event;
}

void Channel::cut_output(const Record& record, Output& out) const {
  const Output& all = result_.choices[record.choice];
  const Offsets begin = read_[record.choice];
  out.text = all.text.substr(begin.text, record.end.text - begin.text);
  for (std::size_t i = begin.tokens; i < record.end.tokens; ++i) {
    out.tokens.push_back(all.tokens[i]);
    out.drafted.push_back(all.drafted[i]);
    if (!all.probabilities.empty()) out.probabilities.push_back(all.probabilities[i]);
    if (!all.hidden_states.empty()) out.hidden_states.push_back(all.hidden_states[i]);
  }
  for (std::size_t i = begin.markers; i < record.end.markers; ++i) {
    out.markers.push_back(all.markers[i]);
    out.markers.back().offset -= begin.text;
  }
}

bool Channel::ready(std::chrono::milliseconds timeout) {
  // A deadline further off would overflow the clock.
  timeout = std::min<std::chrono::milliseconds>(timeout, std::chrono::years(100));
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [&] { return readable() || failure_; });
}

void Channel::on_ready(std::function<void()> wake) {
  const std::lock_guard lock(wake_mutex_);
  wake_.swap(wake);
}

const Result& Channel::result() {
  std::unique_lock lock(mutex_);
  await(lock, [&] { return unfinished_ == 0; });
  return result_;
}

const Completion& Channel::completion(int choice) {
  if (choice < 0 || choice >= std::ssize(result_.choices)) {
    lockstep::fail(ErrorKind::invalid_argument, "there is no choice {}; the request has {}", choice,
                   result_.choices.size());
  }
  std::unique_lock lock(mutex_);
  await(lock, [&] { return static_cast<bool>(finished_[choice]); });
  return result_.choices[choice];
}

const std::vector<TokenProbabilities>& Channel::prompt_probabilities() {
  std::unique_lock lock(mutex_);
  await(lock, [&] { return prompt_scored_ || finished_.front(); });
  return result_.prompt_probabilities;
}

}  // namespace lockstep::engine

namespace lockstep {

Stream::Stream(std::shared_ptr<engine::Channel> channel) : channel_(std::move(channel)) {}

Stream::~Stream() {
  if (!channel_) return;
  channel_->cancel();
  channel_->on_ready({});
}

Stream& Stream::operator=(Stream&& other) noexcept {
  Stream taken(std::move(other));
  std::swap(channel_, taken.channel_);
  return *this;
}

std::optional<Event> Stream::next() {
  return entry_point([&] { return channel_->next(); });
}

bool Stream::ready(std::chrono::milliseconds timeout) const { return channel_->ready(timeout); }

void Stream::on_ready(std::function<void()> wake) { channel_->on_ready(std::move(wake)); }

const Result& Stream::result() const {
  return entry_point([&]() -> decltype(auto) { return channel_->result(); });
}

const Completion& Stream::completion(int choice) const {
  return entry_point([&]() -> decltype(auto) { return channel_->completion(choice); });
}

const std::vector<TokenProbabilities>& Stream::prompt_probabilities() const {
  return entry_point([&]() -> decltype(auto) { return channel_->prompt_probabilities(); });
}

const std::vector<Token>& Stream::prompt() const { return channel_->pinned().prompt; }

std::int64_t Stream::seed() const { return channel_->pinned().seed; }

void Stream::cancel() { channel_->cancel(); }

void Stream::end_reasoning() { channel_->end_reasoning(); }

}  // namespace lockstep
