// The interface between a model's execution and everything that schedules it.
//
// A Runner owns a model's weights and any number of sequences. A sequence is the state that a list
// of tokens leaves in the model: the KV cache, and the state of any recurrent layers. The runner
// does not keep the tokens. Its caller appends tokens to many sequences in one forward pass, which
// is called a step, and gets logits for the tokens that it asks for:
//
//   const SequenceId sequence = runner.create();
//   const Feed prompt{.sequence = sequence, .tokens = tokens};
//   const std::span<const float> logits = runner.step({&prompt, 1}).logits(0);
//
// To verify a draft, feed its tokens as tentative, and truncate() those that are rejected. To
// branch or to keep a checkpoint, fork(). The runner sets no budget for memory; it reports what
// the state takes and would take, and its caller decides what to drop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/lora.h"
#include "lockstep/token.h"

namespace lockstep::model {

/// Names one sequence's state in a runner. An id is used again after drop().
using SequenceId = std::int32_t;

/// What draft_step() needs to know of a trained drafter, such as EAGLE-3.
struct DrafterCapabilities {
  /// Above 0 for one that drafts up to this many tokens in one pass, as DFlash does. Feed it the
  /// last token and then `mask_token` for each draft token, and ask for the outputs of the masks.
  /// Any other takes one token in each feed.
  int block_tokens = 0;
  Token mask_token = 0;
  bool has_own_vocabulary = false;  // it scores few tokens, so DraftPath::vocabulary is ignored
  bool is_mtp_head = false;         // that came in a file of its own
};

struct Capabilities {
  int vocabulary_size = 0;
  int width = 0;  // of a hidden state
  int layers = 0;
  int context_length = 0;     // the longest sequence
  int max_step_tokens = 0;    // over all the feeds of a step
  int max_step_outputs = 0;   // rows of logits, likewise
  bool exact = false;         // logits depend on a sequence's own tokens alone
  bool cuts_anywhere = true;  // false with recurrent or sliding-window state
  bool exits_early = false;   // draft_step() can stop after the first layers
  bool draft_head = false;    // draft_step() can use a multi-token prediction (MTP) head
  bool reads_chunks = false;  // step() takes media tokens without the help of with_media()
  int adapters = 0;           // the LoRA adapters that a feed can choose from
  /// save() only shows its writer where the state lies, and for a sequence that is not fed it gives
  /// the same bytes every time. So a caller can take a piece from each of many calls.
  bool saves_in_place = false;
  double experts_on_disk = 0;  // the share of a mixture's experts that memory has no room for
  double experts_per_row = 0;  // if that is above 0, the share of them all that a row uses
  std::optional<DrafterCapabilities> drafter;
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

struct PlacedChunk;

/// What one step appends to one sequence: tokens, or rows in their place.
struct Feed {
  SequenceId sequence = 0;
  std::span<const Token> tokens;
  int tentative = 0;  // how many tokens at the end truncate() must be able to take back
  int outputs = 1;    // how many tokens at the end return logits and a hidden state
  /// The chunks of all the sequence's media tokens, in order. Earlier ones count too, since they
  /// can move the positions of later text. Those that this feed reaches into need their rows.
  const std::vector<PlacedChunk>* media = nullptr;
  /// With these, `tokens` is empty. Runners differ in the rows that they take, and refuse others.
  /// libllama's wants the step to itself, and cannot later cut a sequence between the rows.
  const InputRows* rows = nullptr;
  /// The LoRA adapters for these tokens, in the order in which their terms are added.
  std::span<const LoraScale> adapters;

  /// How much longer the sequence becomes.
  std::size_t size() const { return rows != nullptr ? rows->count : tokens.size(); }
};

/// The rows that the feeds asked for, in feed order. Valid until the next step.
struct StepOutput {
  std::span<const float> all_logits;  // [rows, stride]
  std::span<const float> all_hidden;  // [rows, width], after the final norm
  std::size_t stride = 0;             // at least vocabulary_size
  std::size_t vocabulary_size = 0;
  std::size_t width = 0;
  /// A drafter may score only some tokens. Then `vocabulary_size` counts those, and these are their
  /// ids, as [rows, token_stride]. A stride of 0 means that all rows score the same ones.
  std::span<const Token> all_tokens;
  std::size_t token_stride = 0;

  /// The id of each of a row's logits, or nothing if each logit's index is its id.
  std::span<const Token> tokens(std::size_t row) const {
    return all_tokens.empty() ? all_tokens
                              : all_tokens.subspan(row * token_stride, vocabulary_size);
  }
  std::span<const float> logits(std::size_t row) const {
    return all_logits.subspan(row * stride, vocabulary_size);
  }
  std::span<const float> hidden(std::size_t row) const {
    return all_hidden.subspan(row * width, width);
  }
};

/// A part of the model that gives approximate logits for less than the whole model costs.
struct DraftPath {
  enum class Kind {
    mtp_head,    // the multi-token prediction head
    drafter,     // the trained drafter
    early_exit,  // the first `layers` layers, then the final norm and the output head
  };

  Kind kind = Kind::mtp_head;
  int layers = 0;
  int vocabulary = 0;  // logits for this many of the lowest ids only; 0 is all
};

/// What a runner has read of the experts that stay in the model's file, as in Status.
struct ExpertReads {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t bytes = 0;
};

/// Takes the next bytes of a saved state.
using StateWriter = std::function<void(std::span<const std::byte>)>;
/// Fills its argument with the next bytes of a saved state, or throws.
using StateReader = std::function<void(std::span<std::byte>)>;

/// One thread at a time may call it. Wrong arguments throw before anything changes.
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

  /// One forward pass. A sequence may appear once. If it throws, the sequences are as they were.
  virtual StepOutput step(std::span<const Feed> feeds) = 0;

  /// Like step(), but through a part of the model. The rest of the model's state falls behind, so
  /// afterwards a sequence takes only more draft steps on the same path, and drop(). Give it forks.
  /// The MTP head takes one token in each feed. step() keeps the state of the head and of a trained
  /// drafter up to date by itself, and that state is forked, cut and saved with the sequence.
  virtual StepOutput draft_step(std::span<const Feed> feeds, const DraftPath& path);

  /// A step without logits, which instead writes each token's hidden states to `states`, as
  /// [tokens, layers.size(), width]. Entry `i` of `layers` means what layer `i` reads, and
  /// caps().layers means the state after the final norm, as in transformers' `hidden_states`.
  virtual void tap_step(std::span<const Feed> feeds, std::span<const int> layers,
                        std::span<float> states);

  /// What truncate() would return, without changing anything.
  virtual int keepable(SequenceId sequence, int length) const = 0;
  /// Drops the state past `length`, and returns the length that it could keep, which may be 0.
  /// It keeps `length` whenever only the last feed's tentative tokens go. It is for the caller not
  /// to go on from inside a chunk whose rows see each other, or from inside another text's chunk.
  virtual int truncate(SequenceId sequence, int length) = 0;

  /// The bytes that all sequences hold, counting what they share once.
  virtual std::size_t state_bytes() const = 0;
  /// At least what this feed would add to state_bytes().
  virtual std::size_t growth_bytes(const Feed& feed) const = 0;
  /// What dropping this sequence would free.
  virtual std::size_t exclusive_bytes(SequenceId sequence) const = 0;

  /// The memory that the state and the steps have touched and not given back, idle pages included.
  /// It is 0 for a runner that can give none back.
  virtual std::size_t held_bytes() const { return 0; }
  /// Gives the system back what no sequence holds. The last step's output is then invalid.
  virtual void release_memory() {}
  /// Since it was loaded.
  virtual ExpertReads expert_reads() const { return {}; }

  /// A hash of all that the state depends on besides tokens and the arithmetic version: the weights
  /// as run, the RoPE settings and the KV type. State files hold it, so a model's identity must
  /// stay the same in later releases. A trained drafter is no part of it. The first call may read
  /// all the weights.
  virtual std::uint64_t identity() = 0;
  /// Writes the state, for a runner of the same identity. The caller adds a version and a checksum.
  /// `longer` is a sequence that starts with all of this one's tokens. Whatever state the two have
  /// in common is left out.
  virtual void save(SequenceId sequence, const StateWriter& write,
                    std::optional<SequenceId> longer = {}) = 0;
  /// A new sequence, which shares with `longer` what save() left out. Bytes that cannot be a state
  /// are an invalid_file error.
  virtual SequenceId load(const StateReader& read, std::optional<SequenceId> longer = {}) = 0;
};

/// For runners. Throws for a step that breaks the contract above or the limits in caps().
void check_feeds(const Runner& runner, std::span<const Feed> feeds);

/// Moves as much from the front of `feeds` into `step` as one step can take. The feeds hold tokens,
/// none of them tentative, and may have any length. A feed that is used up leaves the span, and one
/// that fits only in part keeps the rest of its tokens and outputs.
void take_step(std::span<Feed>& feeds, const Capabilities& caps, std::vector<Feed>& step);

using StepHandler = std::function<void(std::span<const Feed> step, const StepOutput& output)>;

/// Runs such feeds in as few steps as possible, and calls `on_step` after each. It uses them up.
void feed_all(Runner& runner, std::span<Feed> feeds, const StepHandler& on_step = {});

}  // namespace lockstep::model
