#include "runners/cpu/state/sequence.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace lockstep::cpu {
namespace {

/// Set in a saved length if a drafter's part follows the model's state.
constexpr std::int32_t kHasDrafterPart = 1 << 30;

/// The start of that part.
struct DrafterPart {
  std::uint64_t identity = 0;
  std::uint64_t bytes = 0;  // of the pages that follow
};

}  // namespace

bool StateLayout::cuts_anywhere() const {
  return recurrent_groups.empty() &&
         std::all_of(kv_groups.begin(), kv_groups.end(),
                     [](const KvGroup& group) { return group.window == 0 || group.is_drafters; });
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
  using Kind = model::DraftPath::Kind;
  const StateOwner needed =
      path.kind == Kind::mtp_head ? StateOwner::draft_head : StateOwner::layers;
  std::erase_if(recurrent_, [&](const RecurrentState& state) {
    return path.kind == Kind::drafter || state.owner() != needed;
  });
  if (!draft_path_) draft_start_ = length_;
  draft_path_ = path;
}

// A draft leaves the other pages as they are, so a trained drafter's copies none of the model's.
bool SequenceState::writes(const KvPages& pages) const {
  return !draft_path_ ||
         pages.group().is_drafters == (draft_path_->kind == model::DraftPath::Kind::drafter);
}

void SequenceState::open(const model::Feed& feed, ThreadPool& threads) {
  for (KvPages& pages : kv_) {
    if (writes(pages)) pages.open(length_, end_of(feed), threads);
  }
  for (RecurrentState& state : recurrent_) state.open(feed, threads);
}

std::size_t SequenceState::bytes_to_open(const model::Feed& feed, bool backs_up) const {
  std::size_t bytes = 0;
  for (const KvPages& pages : kv_) {
    if (writes(pages)) bytes += pages.bytes_to_open(length_, end_of(feed));
  }
  for (const RecurrentState& state : recurrent_) bytes += state.bytes_to_open(feed, backs_up);
  return bytes;
}

void SequenceState::commit(const model::Feed& feed) {
  length_ = end_of(feed);
  for (KvPages& pages : kv_) {
    if (writes(pages)) pages.slide(length_ - feed.tentative);
  }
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
  const auto resumes = [&](const KvPages& pages) {
    return pages.group().is_drafters || pages.can_resume(length);
  };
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

// Whether a saved state leaves out this group, because `longer` has the same pages.
bool SequenceState::shares(const SequenceState* longer, std::size_t group) const {
  if (longer == nullptr) return false;
  const KvPages& pages = longer->kv_[group];
  return pages.group().is_drafters ? pages.group().window == 0 : pages.can_resume(length_);
}

void SequenceState::save_pages(bool drafters, const model::StateWriter& write,
                               const SequenceState* longer) const {
  for (std::size_t i = 0; i < kv_.size(); ++i) {
    if (kv_[i].group().is_drafters == drafters && !shares(longer, i)) kv_[i].save(length_, write);
  }
}

void SequenceState::load_pages(bool drafters, const model::StateReader& read,
                               const SequenceState* longer) {
  for (std::size_t i = 0; i < kv_.size(); ++i) {
    if (kv_[i].group().is_drafters != drafters) continue;
    if (shares(longer, i)) {
      kv_[i] = KvPages(longer->kv_[i]);
      kv_[i].truncate(length_);
    } else {
      kv_[i].load(length_, read);
    }
  }
}

void SequenceState::save(const model::StateWriter& write, const SequenceState* longer,
                         std::optional<std::uint64_t> drafter) const {
  const std::int32_t head = drafter ? length_ | kHasDrafterPart : length_;
  write(std::as_bytes(std::span(&head, 1)));
  save_pages(/*drafters=*/false, write, longer);
  for (const RecurrentState& state : recurrent_) state.save(length_, write);
  if (!drafter) return;
  DrafterPart part{.identity = *drafter};
  save_pages(
      /*drafters=*/true, [&](std::span<const std::byte> bytes) { part.bytes += bytes.size(); },
      longer);
  write(std::as_bytes(std::span(&part, 1)));
  save_pages(/*drafters=*/true, write, longer);
}

void SequenceState::load(int max_length, const model::StateReader& read,
                         const SequenceState* longer, std::optional<std::uint64_t> drafter) {
  if (longer != nullptr) max_length = longer->length_;
  std::int32_t head = 0;
  read(std::as_writable_bytes(std::span(&head, 1)));
  length_ = head < 0 ? head : head & ~kHasDrafterPart;
  if (length_ < 0 || length_ > max_length) {
    fail(ErrorKind::invalid_file, "the saved state has {} tokens; expected at most {}", length_,
         max_length);
  }
  load_pages(/*drafters=*/false, read, longer);
  for (RecurrentState& state : recurrent_) state.load(length_, read);
  if (head != length_) {
    DrafterPart part;
    read(std::as_writable_bytes(std::span(&part, 1)));
    if (part.identity == drafter) return load_pages(/*drafters=*/true, read, longer);
    std::array<std::byte, 4096> skipped{};
    for (; part.bytes > 0; part.bytes -= std::min<std::uint64_t>(part.bytes, skipped.size())) {
      read(std::span(skipped).first(std::min<std::uint64_t>(part.bytes, skipped.size())));
    }
  }
  for (KvPages& pages : kv_) {
    if (pages.group().is_drafters) pages.forget(length_);
  }
}

}  // namespace lockstep::cpu
