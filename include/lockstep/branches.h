#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/params.h"
#include "lockstep/sampler.h"
#include "lockstep/token.h"

namespace lockstep {

namespace engine {
class Generator;
}

/// Names a branch of one set. Once the branch is gone, pruning it does nothing and any other use
/// is a not_found error.
struct Branch {
  std::uint32_t index = 0;
  std::uint64_t generation = 0;

  bool operator==(const Branch&) const = default;
};

struct BranchToken {
  Branch branch;
  Token token = 0;
};

struct BranchRun {
  Branch branch;
  std::span<const Token> tokens;
};

enum class Logits { keep, skip };

struct ForkOptions {
  /// Gives the child's sampler the noise of this choice. Unset, it repeats its parent's tokens.
  std::optional<int> choice;
  Logits logits = Logits::keep;
};

/// A tree of token sequences, for writing your own search. Each branch has its tokens, the logits
/// after them and optionally a sampler; branches share the memory of a common prefix.
///
/// One thread at a time may use a set. Sets and requests take turns on the model, and a set keeps
/// the model loaded. A call checks all its arguments before it changes anything.
class Branches {
 public:
  /// Samplers take from `defaults` what their own settings leave unset.
  explicit Branches(std::shared_ptr<engine::Generator> generator, Params defaults = {});
  ~Branches();
  Branches(Branches&&) noexcept;
  Branches& operator=(Branches&&) noexcept;

  /// An empty root. It and its forks have these adapters, which are as in Params::lora.
  Branch create(std::span<const LoraScale> lora = {});
  Branch fork(Branch parent, const ForkOptions& options = {});
  /// A branch with children is an error.
  void prune(Branch branch);
  void prune_subtree(Branch branch);
  /// Prunes every other branch of this set. The survivor keeps its tokens and becomes a root.
  void retain(Branch branch);

  /// Appends any number of tokens but none, in chunks. An empty branch starts from the prefix
  /// cache.
  void decode(Branch branch, std::span<const Token> tokens);
  /// Appends one token. It allocates nothing but the model's own state, a page at a time.
  void decode(Branch branch, Token token, Logits logits = Logits::keep);
  /// One token for each of several branches, in as few passes as they fit in.
  void decode_each(std::span<const BranchToken> tokens);
  /// A run of tokens for each of several branches, likewise. Empty runs are skipped.
  void scatter(std::span<const BranchRun> runs);
  /// Appends any number of tokens but none, and returns their hidden states, as [tokens,
  /// layers.size(), width]. Layer `i` means what that layer reads, and the model's number of layers
  /// means the state after the final norm. It reads no cache, and leaves the branch without logits.
  std::vector<float> decode_states(Branch branch, std::span<const Token> tokens,
                                   std::span<const int> layers);
  /// Goes back to the first `length` tokens, with their logits and sampler state. A sampler that
  /// was started later than that is removed.
  void rewind(Branch branch, std::size_t length);

  /// Makes the tokens so far a prompt. From now on the sampler accepts each token decoded, and
  /// one that its grammar forbids is an error. Returns the seed.
  std::int64_t start_sampling(Branch branch, const Params& params);
  /// The token that a request with this prompt and these settings would generate next. Decode it
  /// to go on.
  Token sample(Branch branch);
  /// Appends as much of `draft` as sample() would have picked token by token, and returns how many
  /// tokens that is. It takes one pass if the draft fits in one, and stops after an end token.
  std::size_t check_draft(Branch branch, std::span<const Token> draft);

  /// The next token's candidates, the most likely first. Only Distribution::model needs no sampler.
  std::vector<Candidate> candidates(Branch branch, Distribution distribution,
                                    std::size_t max_count = SIZE_MAX) const;
  /// Of the next token, in nats.
  double entropy(Branch branch, Distribution distribution = Distribution::model) const;
  /// The model's perplexity on the tokens from index `from` on, which by default are those after
  /// the sampler's prompt, or else all but the first. It evaluates again those that have no score.
  double perplexity(Branch branch, std::optional<std::size_t> from = {});

  /// The views last until the branch next changes. Having no logits is an error.
  std::span<const float> logits(Branch branch) const;
  /// What the logits were computed from: the last token's state after the final norm.
  std::span<const float> hidden_state(Branch branch) const;
  float logprob(Branch branch, Token token) const;
  std::span<const Token> tokens(Branch branch) const;
  bool is_end(Token token) const;

  bool contains(Branch branch) const;
  std::size_t size() const;
  std::optional<Branch> parent(Branch branch) const;
  std::vector<Branch> children(Branch branch) const;
  /// How many tokens the branch had when it was forked; 0 for a root.
  std::size_t fork_position(Branch branch) const;

 private:
  class Set;
  std::unique_ptr<Set> set_;
};

}  // namespace lockstep
