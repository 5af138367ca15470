// All of one sequence's state: its KV pages and its recurrent state.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "runners/cpu/state/kv_cache.h"
#include "runners/cpu/state/recurrent_state.h"

namespace lockstep::cpu {

/// What the layers keep for each sequence.
struct StateLayout {
  std::vector<KvGroup> kv_groups;
  std::vector<RecurrentGroup> recurrent_groups;

  bool cuts_anywhere() const;
};

/// The memory that all sequences draw on.
class StatePools {
 public:
  explicit StatePools(StateLayout layout);

  std::size_t used_bytes() const;
  /// These two are as in PagePool.
  std::size_t held_bytes() const;
  void release_memory();

 private:
  std::size_t total(std::size_t (PagePool::*measure)() const) const;

  friend class SequenceState;

  StateLayout layout_;
  std::deque<PagePool> kv_;
  std::deque<RecurrentPools> recurrent_;
};

/// All that one sequence holds. A copy shares it until either is fed.
class SequenceState {
 public:
  SequenceState(StatePools& pools, int max_length);

  int length() const { return length_; }
  const KvPages& kv(std::size_t group) const { return kv_[group]; }
  const RecurrentState& recurrent(StateOwner owner) const;

  /// The path that it has taken draft steps on, if any.
  const std::optional<model::DraftPath>& draft_path() const { return draft_path_; }
  /// Marks it as a draft, and drops the recurrent state that this path does not use. open() would
  /// otherwise copy that state for nothing.
  void become_draft(const model::DraftPath& path);
  /// Its length when it became a draft.
  int draft_start() const { return draft_start_; }

  /// Before open(), for a pass that may fail after it has changed recurrent state. The feed then
  /// changes a copy.
  void back_up() { backup_ = recurrent_; }
  /// Makes room for a feed.
  void open(const model::Feed& feed, ThreadPool& threads);
  /// `backs_up` says that back_up() will come first.
  std::size_t bytes_to_open(const model::Feed& feed, bool backs_up) const;
  /// Counts the feed in, once the layers have written its state.
  void commit(const model::Feed& feed);
  /// In place of that, after a failure: gives back what open() took.
  void abandon();

  // See Runner.
  int keepable(int length) const;
  int truncate(int length);
  std::size_t exclusive_bytes() const;
  /// `drafter` is the identity of the runner's trained drafter, if it has one. The saved state of
  /// any other drafter is passed over.
  void save(const model::StateWriter& write, const SequenceState* longer,
            std::optional<std::uint64_t> drafter) const;
  void load(int max_length, const model::StateReader& read, const SequenceState* longer,
            std::optional<std::uint64_t> drafter);

 private:
  int end_of(const model::Feed& feed) const { return length_ + static_cast<int>(feed.size()); }
  bool writes(const KvPages& pages) const;
  bool shares(const SequenceState* longer, std::size_t group) const;
  void save_pages(bool drafters, const model::StateWriter& write,
                  const SequenceState* longer) const;
  void load_pages(bool drafters, const model::StateReader& read, const SequenceState* longer);

  int length_ = 0;
  std::vector<KvPages> kv_;
  std::vector<RecurrentState> recurrent_;
  std::vector<RecurrentState> backup_;  // only during a step
  std::optional<model::DraftPath> draft_path_;
  int draft_start_ = 0;
};

}  // namespace lockstep::cpu
