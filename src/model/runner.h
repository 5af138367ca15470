#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/token.h"

namespace lockstep::model {

/// Names one sequence's state in a runner. An id is used again after drop().
using SequenceId = std::int32_t;

struct Capabilities {
  int vocabulary_size = 0;
  int width = 0;  // of a hidden state
  int layers = 0;
  int context_length = 0;     // the longest sequence
  int max_step_tokens = 0;    // over all the feeds of a step
  int max_step_outputs = 0;   // rows of logits, likewise
  bool exact = false;         // logits depend on a sequence's own tokens alone
  bool cuts_anywhere = true;  // false with recurrent or sliding-window state
  bool exits_early = false;   // guess() can stop after the first layers
  bool draft_head = false;    // guess() can use a multi-token prediction head
};

struct PlacedChunk;

/// Tokens to append to one sequence.
struct Feed {
  SequenceId sequence = 0;
  std::span<const Token> tokens;
  int tentative = 0;  // how many tokens at the end truncate() must be able to take back
  int outputs = 1;    // how many tokens at the end return logits and a hidden state
  /// The chunks that the sequence's media tokens stand for. See with_media() in media.h.
  const std::vector<PlacedChunk>* media = nullptr;
};

/// What the model reads of an image or a sound, in place of the embeddings of tokens.
struct InputRows {
  int count = 0;
  std::vector<float> values;  // [count, the model's input width]
  bool causal = true;         // or else the rows all attend to each other
  /// For a model that rotates by several coordinates: [4, count], to be added to the position that
  /// a token would take next. Empty if each row takes a position of its own.
  std::vector<std::int32_t> coordinates;
  int positions = 0;  // how far they move that position on, which may be less than `count`
};

/// The rows that the feeds asked for, in feed order. Valid until the next step.
struct StepOutput {
  std::span<const float> all_logits;  // [rows, stride]
  std::span<const float> all_hidden;  // [rows, width], after the final norm
  std::size_t stride = 0;             // at least vocabulary_size
  std::size_t vocabulary_size = 0;
  std::size_t width = 0;

  std::span<const float> logits(std::size_t row) const {
    return all_logits.subspan(row * stride, vocabulary_size);
  }
  std::span<const float> hidden(std::size_t row) const {
    return all_hidden.subspan(row * width, width);
  }
};

/// A cheaper way to logits than the whole model.
struct Shortcut {
  int layers = 0;      // the first layers, then the final norm and head; 0 is the draft head
  int vocabulary = 0;  // logits for this many of the lowest ids only; 0 is all
};

/// Takes the next bytes of a saved state.
using StateWriter = std::function<void(std::span<const std::byte>)>;
/// Fills its argument with the next bytes of a saved state, or throws.
using StateReader = std::function<void(std::span<std::byte>)>;

/// Owns the weights and the state of each sequence. One thread at a time may call it. Wrong
/// arguments throw before anything changes.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual const Capabilities& caps() const = 0;

  /// An empty sequence. There is no limit on their number but memory.
  virtual SequenceId create() = 0;
  /// A copy that shares its state until either is fed. A checkpoint is a fork that nobody feeds.
  virtual SequenceId fork(SequenceId sequence) = 0;
  virtual void drop(SequenceId sequence) = 0;
  virtual int length(SequenceId sequence) const = 0;

  /// One forward pass. A sequence may appear once.
  virtual StepOutput step(std::span<const Feed> feeds) = 0;

  /// Like step(), by a shortcut, for drafting. It spoils its sequences for all but more guesses by
  /// the same way and drop(), so give it forks. The draft head takes one token a feed. It follows
  /// every step() unasked, and its state is forked, cut and saved with the sequence's.
  virtual StepOutput guess(std::span<const Feed> feeds, const Shortcut& shortcut);

  /// Appends rows to a sequence, whose length grows by their count, which may exceed
  /// max_step_tokens. They cannot be parted: a cut among them goes back to their start. With
  /// `output`, the last row returns logits.
  virtual StepOutput append_rows(SequenceId sequence, const InputRows& rows, bool output);

  /// What truncate() would return, without changing anything.
  virtual int keepable(SequenceId sequence, int length) const = 0;
  /// Drops the state past `length`, and returns the length that it could keep, which may be 0.
  /// It keeps `length` whenever only the last feed's tentative tokens go.
  virtual int truncate(SequenceId sequence, int length) = 0;

  /// The bytes that all sequences hold, counting what they share once. The runner sets no budget:
  /// its caller does, with this and the next two.
  virtual std::size_t state_bytes() const = 0;
  /// At least what this feed would add to state_bytes().
  virtual std::size_t growth_bytes(const Feed& feed) const = 0;
  /// What dropping this sequence would free.
  virtual std::size_t exclusive_bytes(SequenceId sequence) const = 0;

  /// A hash of all that the state depends on besides tokens and the arithmetic version: the weights
  /// as run, the rotations and the KV type. The first call may read all the weights.
  virtual std::uint64_t identity() = 0;
  /// Bare state, for a runner of the same identity. The caller adds a version and a checksum.
  /// `longer` starts with all of this sequence's tokens, and what it can give back is left out.
  virtual void save(SequenceId sequence, const StateWriter& write,
                    std::optional<SequenceId> longer = {}) = 0;
  /// A new sequence, which shares with `longer` what save() left out. Bytes that cannot be a state
  /// are an invalid_file error.
  virtual SequenceId load(const StateReader& read, std::optional<SequenceId> longer = {}) = 0;
};

}  // namespace lockstep::model
