#include "runners/cpu/state/sequence.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace lockstep::cpu {

bool StateLayout::cuts_anywhere() const {
  return recurrent_groups.empty() &&
         std::all_of(kv_groups.begin(), kv_groups.end(),
                     [](const KvGroup& group) { return group.window == 0; });
}

StatePools::StatePools(StateLayout layout) : layout_(std::move(layout)) {
  for (const KvGroup& group : layout_.kv_groups) kv_.emplace_back(group.page_bytes);
  for (const RecurrentGroup& group : layout_.recurrent_groups) recurrent_.emplace_back(group);
}

std::size_t StatePools::total(std::size_t (PagePool::*measure)() const) const {
  std::size_t bytes = 0;
  for (const PagePool& pool : kv_) bytes += (pool.*measure)();
  for (const RecurrentPools& pools : recurrent_) {
    bytes += (pools.states.*measure)() + (pools.records.*measure)();
  }
  return bytes;
}

std::size_t StatePools::used_bytes() const { return total(&PagePool::used_bytes); }
std::size_t StatePools::held_bytes() const { return total(&PagePool::held_bytes); }

void StatePools::release_memory() {
  for (PagePool& pool : kv_) pool.release_memory();
  for (RecurrentPools& pools : recurrent_) {
    pools.states.release_memory();
    pools.records.release_memory();
  }
}

SequenceState::SequenceState(StatePools& pools, int max_length) {
  for (std::size_t i = 0; i < pools.kv_.size(); ++i) {
    kv_.emplace_back(pools.layout_.kv_groups[i], pools.kv_[i], max_length);
  }
  for (RecurrentPools& group : pools.recurrent_) recurrent_.emplace_back(group);
}

const RecurrentState& SequenceState::recurrent(StateOwner owner) const {
  return *std::ranges::find(recurrent_, owner, &RecurrentState::owner);
}

void SequenceState::become_draft(const model::DraftPath& path) {
  const StateOwner needed =
      path.kind == model::DraftPath::Kind::mtp_head ? StateOwner::draft_head : StateOwner::layers;
  std::erase_if(recurrent_, [&](const RecurrentState& state) { return state.owner() != needed; });
  draft_path_ = path;
}

void SequenceState::open(const model::Feed& feed, ThreadPool& threads) {
  for (KvPages& pages : kv_) pages.open(length_, end_of(feed), threads);
  for (RecurrentState& state : recurrent_) state.open(feed, threads);
}

std::size_t SequenceState::bytes_to_open(const model::Feed& feed) const {
  std::size_t bytes = 0;
  for (const KvPages& pages : kv_) bytes += pages.bytes_to_open(length_, end_of(feed));
  for (const RecurrentState& state : recurrent_) bytes += state.bytes_to_open(feed);
  return bytes;
}

void SequenceState::commit(const model::Feed& feed) {
  length_ = end_of(feed);
  for (KvPages& pages : kv_) pages.slide(length_ - feed.tentative);
  for (RecurrentState& state : recurrent_) state.commit();
  backup_.clear();
}

void SequenceState::abandon() {
  if (!backup_.empty()) recurrent_.swap(backup_);
  backup_.clear();
  truncate(length_);
}

int SequenceState::keepable(int length) const {
  if (length >= length_) return length_;
  const auto resumes = [&](const KvPages& pages) { return pages.can_resume(length); };
  const auto takes_back = [&](const RecurrentState& state) {
    return std::cmp_less_equal(length_ - length, state.waiting());
  };
  return std::ranges::all_of(kv_, resumes) && std::ranges::all_of(recurrent_, takes_back) ? length
                                                                                          : 0;
}

int SequenceState::truncate(int length) {
  const int before = std::exchange(length_, keepable(length));
  for (KvPages& pages : kv_) pages.truncate(length_);
  for (RecurrentState& state : recurrent_) state.truncate(before, length_);
  return length_;
}

std::size_t SequenceState::exclusive_bytes() const {
  std::size_t bytes = 0;
  for (const KvPages& pages : kv_) bytes += pages.exclusive_bytes();
  for (const RecurrentState& state : recurrent_) bytes += state.exclusive_bytes();
  return bytes;
}

void SequenceState::save(const model::StateWriter& write, const SequenceState* longer) const {
  write(std::as_bytes(std::span(&length_, 1)));
  for (std::size_t i = 0; i < kv_.size(); ++i) {
    if (longer == nullptr || !longer->kv_[i].can_resume(length_)) kv_[i].save(length_, write);
  }
  for (const RecurrentState& state : recurrent_) state.save(length_, write);
}

void SequenceState::load(int max_length, const model::StateReader& read,
                         const SequenceState* longer) {
  if (longer != nullptr) max_length = longer->length_;
  read(std::as_writable_bytes(std::span(&length_, 1)));
  if (length_ < 0 || length_ > max_length) {
    fail(ErrorKind::invalid_file, "the saved state has {} tokens; expected at most {}", length_,
         max_length);
  }
  for (std::size_t i = 0; i < kv_.size(); ++i) {
    if (longer == nullptr || !longer->kv_[i].can_resume(length_)) {
      kv_[i].load(length_, read);
    } else {
      kv_[i] = KvPages(longer->kv_[i]);
      kv_[i].truncate(length_);
    }
  }
  for (RecurrentState& state : recurrent_) state.load(length_, read);
}

}  // namespace lockstep::cpu
