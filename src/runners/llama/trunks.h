// Any number of libllama's sequences in a context that has room for only a few.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runners/llama/context.h"

namespace lockstep::llama {

using Bytes = std::vector<std::uint8_t>;

class Trunks;

/// One of libllama's sequences. It has one of the context's slots, or is parked in host memory.
class Trunk {
 public:
  explicit Trunk(Trunks& owner) : owner_(owner) {}
  ~Trunk();
  Trunk(const Trunk&) = delete;
  Trunk& operator=(const Trunk&) = delete;

  int length() const { return length_; }

  bool lost = false;  // a pass over it failed halfway

 private:
  friend class Trunks;
  static constexpr llama_seq_id kParked = -1;

  Trunks& owner_;
  int length_ = 0;
  llama_seq_id slot_ = kParked;
  Bytes parked_;
  std::uint64_t last_pass_ = 0;
};

/// A place in a trunk. After the rows of an image, the position may lag behind the length.
struct Point {
  int length = 0;
  llama_pos position = 0;
};

/// Tokens to append to a trunk.
struct TokenRun {
  Trunk* trunk = nullptr;
  std::span<const Token> tokens;
  llama_pos position = 0;
  int outputs = 0;        // at the end
  float* rows = nullptr;  // where those go
};

/// The first `count` tokens, and the rest.
std::pair<TokenRun, TokenRun> split(const TokenRun& run, int count, std::size_t row_width);

/// Any number of trunks in a context that has a fixed number of slots and cells. Whenever either
/// runs short, the trunk that has been idle for longest is parked.
class Trunks {
 public:
  Trunks(std::shared_ptr<llama_model> model, const Settings& settings);
  ~Trunks();
  Trunks(const Trunks&) = delete;
  Trunks& operator=(const Trunks&) = delete;

  StateKind kind() const { return kind_; }
  int slots() const { return static_cast<int>(residents_.size()); }
  /// Of an output: logits, or a hidden state.
  std::size_t row_width() const { return row_width_; }

  /// What all trunks would take if they were parked, at most.
  std::size_t total_bytes() const { return total_bytes_; }
  std::size_t bytes_for(int length) const;
  std::size_t snapshot_bytes_for(int length) const;

  std::shared_ptr<Trunk> copy(Trunk& source);
  /// Each trunk may appear once. Both forms throw Overflow for a pass that gives NaN. The trunks in
  /// that pass are then lost, and all others go on as before.
  void append(std::span<const TokenRun> runs);
  /// Throws for rows that this model or batch size cannot take.
  void check(const model::InputRows& rows) const;
  /// Gives the last row's output to `row`, unless that is null.
  void append(Trunk& trunk, llama_pos position, const model::InputRows& rows, float* row);

  /// False, with nothing changed, if the window or recurrent state at that point is gone.
  [[nodiscard]] bool cut(Trunk& trunk, Point point);
  /// The window or recurrent state at a trunk's end, with which rewind() comes back there.
  Bytes snapshot(Trunk& trunk);
  void rewind(Trunk& trunk, Point point, const Bytes& snapshot);

  Bytes save(Trunk& trunk);
  std::shared_ptr<Trunk> load(Bytes state, Point end);

 private:
  friend class Trunk;
  using Group = std::span<Trunk* const>;

  void measure_state();
  void set_length(Trunk& trunk, int length);

  void take_slot(Trunk& trunk, Group kept);
  void free_slot(Trunk& trunk);
  void park(Trunk& trunk);
  bool park_one(Group kept);
  void park_idle();
  bool restore(Trunk& trunk, const Bytes& state, llama_state_seq_flags part, Group kept);
  bool bring_in(Trunk& trunk, Group kept);
  void bring_in(Trunk& trunk);
  Bytes read_state(const Trunk& trunk, llama_state_seq_flags part) const;

  bool decode_with_room(const llama_batch& batch, Group group);
  bool append_at_once(std::span<const TokenRun> runs);
  const float* output_row(int index) const;
  void check_output(int index, Group group);

  std::shared_ptr<llama_model> model_;
  std::shared_ptr<ThreadPool> shared_cores_;
  Owned<llama_context> context_;
  llama_memory_t memory_;
  StateKind kind_;
  int window_;
  int batch_size_;
  bool hidden_states_;
  std::size_t row_width_;

  std::size_t token_bytes_ = 0;         // in the layers that see every token
  std::size_t window_token_bytes_ = 0;  // in those with a window
  std::size_t fixed_bytes_ = 0;         // recurrent state and headers
  std::size_t total_bytes_ = 0;

  std::vector<Trunk*> residents_;  // by slot; null is free
  std::uint64_t passes_ = 0;
  Batch batch_;
  std::vector<Trunk*> group_;
  std::vector<TokenRun> ordered_;
};

}  // namespace lockstep::llama
