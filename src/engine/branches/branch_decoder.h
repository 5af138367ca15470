// Feeds tokens to branches: sequences that the caller drives itself, outside the step loop.
#pragma once

#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "engine/cache/state.h"
#include "engine/generator.h"
#include "lockstep/branches.h"
#include "sampling/timeline.h"

namespace lockstep::engine {

struct BranchNode {
  Branch self;  // generation 0 marks a free slot
  std::optional<Branch> parent;
  std::vector<Branch> children;
  std::size_t fork_position = 0;

  std::vector<Token> tokens;
  State state;                // holds all of `tokens`
  std::vector<float> logits;  // [rows, vocabulary] after the last tokens; usually one row, or none
  std::optional<sampling::Timeline> sampler;  // has accepted the tokens after its prompt
  std::uint64_t last_call = 0;                // detects a branch that one call names twice
};

/// Call begin(), add() for each branch, and finish(). The tokens are packed into as few passes as
/// the runner allows. The runner is locked for one pass at a time, so requests go on in between.
class BranchDecoder {
 public:
  explicit BranchDecoder(Generator& generator) : generator_(generator) {}

  void begin();
  /// Checks the tokens and queues them for finish(). An empty list is skipped.
  void add(BranchNode& node, std::span<const Token> tokens);
  /// If a pass fails, each branch is left with the tokens that its state holds. If a
  /// sampler fails, its branch is left without one.
  void finish(Logits logits);

  /// Appends `tokens` in one pass, and leaves a row of logits for each. The last `tentative` of
  /// them can be cut from the state afterwards.
  void decode_with_all_logits(BranchNode& node, std::span<const Token> tokens, int tentative);
  /// Checks that `tokens` are in the vocabulary and fit in the context, and returns the room left.
  int check_fit(const BranchNode& node, std::span<const Token> tokens) const;

  /// Makes the node's state and logits those of its first `length` tokens.
  void rewind(BranchNode& node, std::size_t length);

 private:
  struct Append {
    BranchNode* node;
    std::span<const Token> rest;
  };

  std::span<model::Feed> prepare(const Generator::Lock& lock, Logits logits);
  void pass(std::span<Append> appends, model::Runner& runner);
  void take(Append& append, std::size_t count);

  Generator& generator_;
  std::uint64_t call_ = 0;
  std::vector<Append> appends_;
  std::vector<model::Feed> feeds_;      // one for each append
  std::vector<model::Feed> step_;       // the part of them that the current pass takes
  std::exception_ptr sampler_failure_;  // thrown once every branch has its tokens
};

}  // namespace lockstep::engine
