#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lockstep/constraint.h"
#include "lockstep/params.h"
#include "sampling/history.h"
#include "sampling/noise.h"
#include "sampling/reasoning_budget.h"
#include "sampling/stages/expiring_bias.h"
#include "sampling/stages/feedback.h"
#include "sampling/workspace.h"

namespace lockstep::sampling {

struct SamplerPlan;

/// What sample() chose.
struct Pick {
  Token token = 0;
  float feedback = -1;  ///< The probability that mirostat or adaptive-p learns from, or negative.
};

/// Turns logits into tokens. Copies are cheap and independent, and rewinding is assigning an
/// older one. Sampling changes nothing; accepting does.
class Sampler {
 public:
  /// `params` has its seed pinned and its n_ctx set. `constraint` is null or made for `params`.
  /// Negative ids in the prompt are media placeholders.
  Sampler(const Params& params, const tokenizer::Tokenizer& tokenizer,
          std::span<const Token> prompt, std::unique_ptr<Constraint> constraint);

  /// Gives this copy the noise of choice `index`, counted from Params::choice_index.
  void set_choice(int index);
  void reseed(std::int64_t seed) { noise_.set_seed(seed); }
  /// A drafter that ranks its guesses with this noise agrees with sample() more often.
  const Noise& noise() const { return noise_; }

  /// `negative_logits` is the row of the guidance sequence. Without it there is no guidance.
  Pick sample(std::span<const float> logits, Workspace& workspace,
              std::span<const float> negative_logits = {}) const;

  /// A token that the constraint forbids is an error, and changes nothing.
  void accept(const Pick& pick);
  /// For a token that this sampler did not draw.
  void accept(Token token) { accept(Pick{token}); }

  /// Whether accept() would take the token.
  bool allows(Token token) const { return !masking() || constraint_->allows(token); }

  /// Up to `max_count` next tokens that the reasoning budget or the constraint leaves little or no
  /// choice about. They are a draft, never to be injected.
  std::vector<Token> forced_tokens(std::size_t max_count) const;

  /// Whether a reasoning block is open.
  bool reasoning() const { return budget_.open(); }
  /// Starts to force the block's closing message. False if no block is being counted.
  bool end_reasoning() { return budget_.end_now(); }

  /// Whether sample() needs the row of a second sequence, which holds the negative prompt.
  bool guided() const;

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
  std::span<const Token> window(std::span<const Token> prompt, int length,
                                Workspace& workspace) const;
  void penalise(Candidates& candidates, const ChainSettings& settings, Workspace& workspace) const;
  void run_stage(Stage stage, const ChainSettings& settings, Workspace& workspace) const;
  Pick draw_with_mirostat(const ChainSettings& settings, Workspace& workspace) const;
  Pick draw_with_stages(const ChainSettings& settings, Workspace& workspace) const;

  // The history is declared after what decides its reach.
  ExpiringBias script_;
  std::shared_ptr<const SamplerPlan> plan_;
  History history_;
  Noise noise_;
  OwnedConstraint constraint_;
  ReasoningBudget budget_;
  Mirostat mirostat_;
  AdaptiveP adaptive_;
  std::vector<Token> bans_;
};

}  // namespace lockstep::sampling
