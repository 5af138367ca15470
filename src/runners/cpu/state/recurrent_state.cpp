#include "runners/cpu/state/recurrent_state.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"

namespace lockstep::cpu {

void RecurrentState::open(const model::Feed& feed, ThreadPool& threads) {
  if (!state_) state_ = pools_->states.take(&threads);
  pools_->states.unshare(state_, &threads);
  constexpr std::size_t kUsualRecords = 64;  // two long drafts, so that a steady step takes no heap
  if (feed.tentative > 0) records_.reserve(kUsualRecords);
  for (int i = 0; i < feed.tentative; ++i) records_.push_back(pools_->records.take(&threads));
}

std::size_t RecurrentState::bytes_to_open(const model::Feed& feed, bool backs_up) const {
  return (backs_up || !state_ || state_.shared() ? pools_->states.page_bytes() : 0) +
         feed.tentative * pools_->records.page_bytes();
}

void RecurrentState::commit() {
  records_.erase(records_.begin(), records_.begin() + static_cast<std::ptrdiff_t>(waiting_));
  waiting_ = records_.size();
}

void RecurrentState::truncate(int length, int kept) {
  if (kept == 0) state_ = {};
  waiting_ -= std::min<std::size_t>(waiting_, length - kept);
  records_.resize(waiting_);
}

std::size_t RecurrentState::exclusive_bytes() const {
  const auto own = [](const Page& page) { return page && !page.shared(); };
  return (own(state_) ? pools_->states.page_bytes() : 0) +
         std::count_if(records_.begin(), records_.end(), own) * pools_->records.page_bytes();
}

void RecurrentState::save(int length, const model::StateWriter& write) const {
  if (length == 0) return;
  const auto waiting = static_cast<std::uint32_t>(waiting_);
  write(std::as_bytes(std::span(&waiting, 1)));
  write({state_.data(), pools_->states.page_bytes()});
  for (const Page& record : records_) write({record.data(), pools_->records.page_bytes()});
}

void RecurrentState::load(int length, const model::StateReader& read) {
  if (length == 0) return;
  std::uint32_t waiting = 0;
  read(std::as_writable_bytes(std::span(&waiting, 1)));
  if (waiting > static_cast<std::uint32_t>(length)) {
    fail(ErrorKind::invalid_file, "the saved state of {} tokens has {} tentative ones", length,
         waiting);
  }
  state_ = pools_->states.take();
  read({state_.data(), pools_->states.page_bytes()});
  for (; waiting_ < waiting; ++waiting_) {
    read({records_.emplace_back(pools_->records.take()).data(), pools_->records.page_bytes()});
  }
}

}  // namespace lockstep::cpu
