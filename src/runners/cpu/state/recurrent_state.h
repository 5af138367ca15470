// The state of one sequence's recurrent layers, such as convolutions and delta nets.
#pragma once

#include <cstddef>
#include <vector>

#include "model/runner.h"
#include "runners/cpu/state/page_pool.h"

namespace lockstep::cpu {

/// The model's layers and its MTP head keep their state apart, so that a draft step by one of them
/// does not have to copy the other's.
enum class StateOwner { layers, draft_head };

/// All the recurrences of one owner. A record is what they need to take in one token.
struct RecurrentGroup {
  StateOwner owner = StateOwner::layers;
  std::size_t state_floats = 0;
  std::size_t record_floats = 0;
};

struct RecurrentPools {
  explicit RecurrentPools(const RecurrentGroup& group)
      : owner(group.owner),
        states(group.state_floats * sizeof(float)),
        records(group.record_floats * sizeof(float)) {}

  StateOwner owner;
  PagePool states;
  PagePool records;
};

/// One sequence's state in one group. A copy shares it.
///
/// A recurrence cannot be undone, so the state stops before the last feed's tentative tokens, and
/// their records wait beside it. Taking a token back drops its record, and the next feed begins by
/// taking in those that are left.
class RecurrentState {
 public:
  explicit RecurrentState(RecurrentPools& pools) : pools_(&pools) {}

  StateOwner owner() const { return pools_->owner; }
  float* values() const { return reinterpret_cast<float*>(state_.data()); }
  /// How many tokens at the end of the sequence the values have not taken in.
  std::size_t waiting() const { return waiting_; }
  /// Those of the waiting tokens, and then of the open feed's tentative tokens.
  float* record(std::size_t index) const {
    return reinterpret_cast<float*>(records_[index].data());
  }

  void open(const model::Feed& feed, ThreadPool& threads);
  /// `backs_up` says that a copy will share the state by then.
  std::size_t bytes_to_open(const model::Feed& feed, bool backs_up) const;
  void commit();

  /// Goes from `length` tokens to `kept`, which is 0 or loses none but waiting ones.
  void truncate(int length, int kept);

  std::size_t exclusive_bytes() const;
  void save(int length, const model::StateWriter& write) const;
  void load(int length, const model::StateReader& read);

 private:
  RecurrentPools* pools_;
  Page state_;  // none while the sequence is empty
  std::size_t waiting_ = 0;
  std::vector<Page> records_;
};

}  // namespace lockstep::cpu
