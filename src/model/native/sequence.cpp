#include "model/native/sequence.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::model {

bool StateLayout::cuts_anywhere() const {
  return std::all_of(kv_groups.begin(), kv_groups.end(),
                     [](const KvGroup& group) { return group.window == 0; });
}

StatePools::StatePools(StateLayout layout) : layout_(std::move(layout)) {
  for (const KvGroup& group : layout_.kv_groups) kv_.emplace_back(group.page_bytes);
}

std::size_t StatePools::used_bytes() const {
  std::size_t bytes = 0;
  for (const PagePool& pool : kv_) bytes += pool.used_bytes();
  return bytes;
}

SequenceState::SequenceState(StatePools& pools, int max_length) {
  for (std::size_t i = 0; i < pools.kv_.size(); ++i) {
    kv_.emplace_back(pools.layout_.kv_groups[i], pools.kv_[i], max_length);
  }
}

void SequenceState::open(const Feed& feed) {
  for (KvPages& pages : kv_) pages.open(length_, end_of(feed));
}

std::size_t SequenceState::bytes_to_open(const Feed& feed) const {
  std::size_t bytes = 0;
  for (const KvPages& pages : kv_) bytes += pages.bytes_to_open(length_, end_of(feed));
  return bytes;
}

void SequenceState::commit(const Feed& feed) {
  length_ = end_of(feed);
  for (KvPages& pages : kv_) pages.slide(length_ - feed.tentative);
}

int SequenceState::keepable(int length) const {
  if (length >= length_) return length_;
  const auto resumes = [&](const KvPages& pages) { return pages.can_resume(length); };
  return std::all_of(kv_.begin(), kv_.end(), resumes) ? length : 0;
}

int SequenceState::truncate(int length) {
  length_ = keepable(length);
  for (KvPages& pages : kv_) pages.truncate(length_);
  return length_;
}

std::size_t SequenceState::exclusive_bytes() const {
  std::size_t bytes = 0;
  for (const KvPages& pages : kv_) bytes += pages.exclusive_bytes();
  return bytes;
}

void SequenceState::save(const StateWriter& write) const {
  write(std::as_bytes(std::span(&length_, 1)));
  for (const KvPages& pages : kv_) pages.save(length_, write);
}

void SequenceState::load(int max_length, const StateReader& read) {
  read(std::as_writable_bytes(std::span(&length_, 1)));
  if (length_ < 0 || length_ > max_length) {
    fail(ErrorKind::invalid_file, "the saved state has {} tokens, but the context holds {}",
         length_, max_length);
  }
  for (KvPages& pages : kv_) pages.load(length_, read);
}

}  // namespace lockstep::model
