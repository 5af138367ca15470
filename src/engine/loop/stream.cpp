#include "lockstep/stream.h"

#include "base/typed_errors.h"
#include "engine/loop/channel.h"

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
  return with_typed_errors([&] { return channel_->next(); });
}

bool Stream::ready(std::chrono::milliseconds timeout) const { return channel_->ready(timeout); }

void Stream::on_ready(std::function<void()> wake) { channel_->on_ready(std::move(wake)); }

const Result& Stream::result() const {
  return with_typed_errors([&]() -> decltype(auto) { return channel_->result(); });
}

const Completion& Stream::completion(int choice) const {
  return with_typed_errors([&]() -> decltype(auto) { return channel_->completion(choice); });
}

const std::vector<TokenProbabilities>& Stream::prompt_probabilities() const {
  return with_typed_errors([&]() -> decltype(auto) { return channel_->prompt_probabilities(); });
}

const std::vector<Token>& Stream::prompt() const { return channel_->pinned().prompt; }

std::int64_t Stream::seed() const { return channel_->pinned().seed; }

void Stream::cancel() { channel_->cancel(); }

void Stream::end_reasoning() { channel_->end_reasoning(); }

}  // namespace lockstep
