// Feeds tokens to branches: sequences that the caller drives itself, outside the step loop.
#pragma once

#include <exception>
#include <functional>
#include <memory>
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

  std::shared_ptr<const AdapterMix> mix;  // shared with its forks
  std::vector<Token> tokens;
  State state;                // holds all of `tokens`
  std::vector<float> logits;  // [rows, vocabulary] after the last tokens; usually one row, or none
  std::vector<float> hidden;  // after the last token, if it has logits and the runner gives one
  /// The log-probability of each of the first tokens, or NaN where none has been computed.
  std::vector<float> scores;
  bool keeps_scores = false;  // A score costs a softmax, so a branch starts without.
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
  /// As Branches::decode_states().
  std::vector<float> decode_states(BranchNode& node, std::span<const Token> tokens,
                                   std::span<const int> layers);
  /// Checks that `tokens` are in the vocabulary and fit in the context, and returns the room left.
  int check_fit(const BranchNode& node, std::span<const Token> tokens) const;

  /// Makes the node's state and logits those of its first `length` tokens.
  void rewind(BranchNode& node, std::size_t length);

  /// Appends as much of `draft` as the node's sampler picks, and returns how many tokens that is.
  /// The node has a sampler and one row of logits.
  std::size_t check_draft(BranchNode& node, std::span<const Token> draft);

  /// Computes the scores that the node lacks for its tokens from index `from` on, which is not 0.
  void score(BranchNode& node, std::size_t from);

 private:
  struct Append {
    BranchNode* node;
    std::span<const Token> rest;
  };

  std::span<model::Feed> prepare(const Generator::Lock& lock, Logits logits);
  void pass(std::span<Append> appends, model::Runner& runner);
  void take(Append& append, std::size_t count);
  void push(BranchNode& node, Token token, std::span<const float> logits_before);
  std::size_t check_run(BranchNode& node, std::span<const Token> run, bool& goes_on);
  void with_prefix(const BranchNode& node, std::size_t most,
                   const std::function<void(BranchNode& prefix)>& work);

  Generator& generator_;
  std::uint64_t call_ = 0;
  std::vector<Append> appends_;
  std::vector<model::Feed> feeds_;  // one for each append
  std::vector<model::Feed> step_;   // the part of them that the current pass takes
  sampling::Workspace workspace_;
  std::exception_ptr sampler_failure_;  // thrown once every branch has its tokens
};

}  // namespace lockstep::engine
