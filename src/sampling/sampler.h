// The sampler chain turns one row of logits into a token. sample() does this, in order:
//
// 1. If the reasoning budget is spent, it returns the next token of the closing message.
// 2. It applies guidance, the grammar's mask, the biases and bans, min_tokens, repetition_penalty
//    and the logit processors.
// 3. It runs the stages that Params::samplers lists (stages/), or else mirostat. Each one changes
//    or removes some of the Candidates.
// 4. It draws the candidate whose logit plus Gumbel noise is largest (noise.h).
//
// The noise is a function of the tokens so far, so sample() changes no state. Only accept() does. A
// Sampler is a cheap value that holds all of that state, the grammar's position included. So a
// drafter works on a copy, and rewinding is assigning an older copy.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/constraint.h"
#include "lockstep/params.h"
#include "lockstep/token.h"
#include "sampling/candidates.h"
#include "sampling/chain_settings.h"
#include "sampling/noise.h"
#include "sampling/reasoning_budget.h"
#include "sampling/stages/bias_script.h"
#include "sampling/stages/feedback.h"
#include "sampling/stages/repetition.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

/// Scratch memory for Sampler::sample(), one for each thread that samples. It grows to fit.
class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(const kernels::Kernels& isa) : candidates(isa), other(isa), typicality(isa) {}

  /// The distribution that the last sample was drawn from.
  Candidates candidates;
  /// For other softmaxes, which must leave `candidates` as it is.
  Candidates other;
  Candidates typicality;

  std::vector<std::uint64_t> mask;
  std::vector<Token> window;
  std::vector<std::uint32_t> sort_keys;
  std::vector<float> probabilities;
  RepetitionScratch repetition;
  std::optional<Token> infill_end;

  /// The best tokens that the last Sampler::guess() was allowed, in the order of their ids, with
  /// the logits that it was given.
  std::vector<TokenValue> shortlist;
  std::vector<float> whole_row;
};

/// The generated tokens. The newest are in the object itself, and the rest in chunks that copies
/// share, so a copy takes constant time.
class TokenLog {
 public:
  static constexpr std::size_t kChunk = 64;

  enum class Reach {
    one_chunk,  ///< No window is longer than kChunk. Nothing is ever allocated.
    everything,
  };

  explicit TokenLog(Reach reach) : reach_(reach) {}

  void push(Token token);
  std::size_t size() const { return size_; }

  /// The last `count` tokens, or all there are, of `prompt` followed by these; oldest first.
  std::span<const Token> window(std::span<const Token> prompt, std::size_t count,
                                std::vector<Token>& storage) const;

 private:
  struct Chunk {
    ~Chunk();
    std::array<Token, kChunk> tokens{};
    std::shared_ptr<Chunk> older;
  };

  Reach reach_;
  std::size_t size_ = 0;
  std::array<Token, kChunk> ring_{};  // Token i is at i % kChunk.
  std::shared_ptr<Chunk> full_;       // Every full chunk, newest first.
};

struct SamplerPlan;

/// What sample() chose.
struct Pick {
  Token token = 0;
  float feedback = -1;  ///< The probability that mirostat or adaptive-p learns from, or negative.
};

/// Logits for only some of a model's tokens.
struct PartialRow {
  std::span<const float> logits;
  std::span<const Token> tokens;  ///< Each logit's id, in any order; empty if that is its index.
  std::size_t whole_size = 0;     ///< Of the model's own rows. Ids from this one up are ignored.

  Token token(std::size_t slot) const {
    return tokens.empty() ? static_cast<Token>(slot) : tokens[slot];
  }
};

class Sampler {
 public:
  /// `params` has its seed pinned and its n_ctx set. `constraint` is null or made for `params`.
  /// Negative ids in the prompt are media placeholders.
  Sampler(const Params& params, const tokenizer::Tokenizer& tokenizer,
          std::span<const Token> prompt, std::unique_ptr<Constraint> constraint);

  /// Gives this copy the noise of choice `index`, counted from Params::choice_index.
  void set_choice(int index);
  void reseed(std::int64_t seed) { noise_.set_seed(seed); }
  /// A drafter that adds this noise to its scores agrees with sample() more often.
  const Noise& noise() const { return noise_; }

  /// `negative_logits` is the row of the guidance sequence. Without it there is no guidance.
  Pick sample(std::span<const float> logits, Workspace& workspace,
              std::span<const float> negative_logits = {}) const;

  /// For a drafter: what sample() would pick if all the tokens without a logit had none of the
  /// probability. Where the settings allow, only the best few tokens go through the chain. That
  /// takes one pass over the logits, and rarely changes the pick.
  Pick guess(const PartialRow& row, Workspace& workspace) const;

  /// The first part of sample(): it leaves in the workspace what the stages start from. Returns the
  /// token that the reasoning budget dictates, if there is one.
  std::optional<Token> gather(std::span<const float> logits, Workspace& workspace,
                              std::span<const float> negative_logits = {}) const;

  /// A token that the constraint forbids is an error, and changes nothing.
  void accept(const Pick& pick);
  /// For a token that this sampler did not draw.
  void accept(Token token) { accept(Pick{token}); }

  /// Whether accept() would take the token.
  bool allows(Token token) const { return !masking() || constraint_->allows(token); }

  /// Up to `max_count` next tokens that the reasoning budget or the constraint dictates, or nearly
  /// so. Use them only as a draft: inserting them would change the tokenisation.
  std::vector<Token> forced_tokens(std::size_t max_count) const;

  /// Whether a reasoning block is open.
  bool reasoning() const { return budget_.open(); }
  /// Starts to force the block's closing message. False if no block is being counted.
  bool end_reasoning() { return budget_.end_now(); }

  /// Whether sample() needs the row of a second sequence, which holds the negative prompt.
  bool guided() const;
  /// Whether the token is one of the model's end tokens, or of `stop_token_ids`.
  bool is_end(Token token) const;

  /// Adds Params::banned_bias to the token, once, until the next accept().
  void ban(Token token);
  bool is_banned(Token token) const;

  /// Runs after those in Params::logit_processors. Only before the first accept().
  void add_processor(LogitProcessor processor);

 private:
  // Gives a constraint the semantics of a value.
  class OwnedConstraint : public std::unique_ptr<Constraint> {
   public:
    explicit OwnedConstraint(unique_ptr constraint) : unique_ptr(std::move(constraint)) {}
    OwnedConstraint(const OwnedConstraint& other) : unique_ptr(other ? other->clone() : nullptr) {}
    OwnedConstraint(OwnedConstraint&&) = default;
    OwnedConstraint& operator=(const OwnedConstraint& other) {
      return *this = OwnedConstraint(other);
    }
    OwnedConstraint& operator=(OwnedConstraint&&) = default;
  };

  bool masking() const { return constraint_ && constraint_->active(); }
  void prepare(std::span<const float> negative_logits, Workspace& workspace) const;
  void fill_mask(std::size_t row_size, Workspace& workspace) const;
  void apply_biases(Workspace& workspace) const;
  void make_shortlist(const PartialRow& row, Workspace& workspace) const;
  void hold_back_ends(Workspace& workspace) const;
  std::span<const Token> window(std::span<const Token> prompt, int length,
                                Workspace& workspace) const;
  void penalise(Candidates& candidates, const ChainSettings& settings, Workspace& workspace) const;
  void run_stage(Stage stage, const ChainSettings& settings, Workspace& workspace) const;
  Pick draw_with_mirostat(const ChainSettings& settings, Workspace& workspace) const;
  Pick draw_with_stages(const ChainSettings& settings, Workspace& workspace) const;

  // `generated_` is declared after the members that decide how much it keeps.
  ExpiringBias script_;
  std::shared_ptr<const SamplerPlan> plan_;
  TokenLog generated_;
  Noise noise_;
  OwnedConstraint constraint_;
  ReasoningBudget budget_;
  Mirostat mirostat_;
  AdaptiveP adaptive_;
  std::vector<Token> bans_;
};

/// One token's probability or log-probability, and the most likely tokens', in descending order.
struct Probabilities {
  float value = 0;
  std::vector<TokenValue> top;
};

/// The log-softmax of a whole row. The log of 0 is the lowest finite float.
Probabilities raw_logprobs(std::span<const float> logits, Token token, std::size_t top_count,
                           Workspace& workspace);

/// The probabilities that the last Sampler::sample() with this workspace drew from.
Probabilities final_probabilities(Token token, std::size_t top_count, Workspace& workspace);

}  // namespace lockstep::sampling
