// The draft that a cheap model and history make together, and what its outcomes teach about both.
//
// The two know different things. History sees that a passage is being copied, and a small model
// sees what fits the sentence. So at each place, history's token is given a chance from both their
// opinions of it, and the model's pick gets its calibrated share of the rest.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "drafting/track_record.h"

namespace lockstep::drafting {

/// What the two sources think of one place in a draft.
struct Opinions {
  DraftToken pick;                  // the model's; its confidence is its share of the probability
  std::optional<DraftToken> hint;   // history's, with its calibrated chance
  std::optional<float> hint_share;  // the model's, unless the hint is outside its vocabulary
};

/// The chance of history's token: a logistic regression that starts from typical weights.
class HintOdds {
 public:
  HintOdds();

  /// Both need a hint.
  double chance(const Opinions& opinions) const;
  void learn(const Opinions& opinions, bool hit);

  static constexpr std::size_t kTerms = 6;
  using Terms = std::array<double, kTerms>;

 private:
  Terms weights_;
  std::array<Terms, kTerms> covariance_{};
};

/// How a place in a draft is likely to turn out, before the model's pass for it has been run.
struct HitRates {
  double hit = 0;     // where history's token is not yet known
  double rescue = 0;  // the share of history's misses that the model makes good, net of its harm
  double spread = 0;  // how far the chance typically lies from its mean, once it is known
};

class JointRecord {
 public:
  /// The last draft. Sizing may use only some of it.
  std::span<const DraftToken> draft() const { return draft_; }

  /// Judges the last draft by the choice's tokens, and starts an empty one at their end.
  void begin(std::span<const Token> tokens);
  /// The likelier of the two tokens for the draft's next place, with its chance.
  DraftToken choose(const Opinions& opinions) const;
  /// Appends what choose() gave.
  void add(const DraftToken& chosen, const Opinions& opinions);
  /// Appends a token that has its chance from history alone. Only more of those may follow.
  void add(DraftToken drafted);

  /// Without recent outcomes they return to an optimistic prior, so that an idle model is tried
  /// again.
  HitRates rates(std::size_t depth) const;

 private:
  /// The prior variances of the error in a model's log-odds. They are large, because its confidence
  /// in its own pick says little about the target's.
  static constexpr double kVariance = 1;
  static constexpr double kDepthVariance = 0.2;

  struct Outcomes {
    FadingMean hits;
    FadingMean rescues;
  };

  void learn(std::size_t depth, Token right);

  std::vector<DraftToken> draft_;
  std::vector<Opinions> opinions_;  // for the places that the model scored
  std::size_t position_ = 0;

  HintOdds hint_odds_;
  Calibration picks_{kVariance, kDepthVariance};
  Outcomes first_;  // at a draft's first place
  Outcomes later_;
  FadingMean chances_;
  FadingMean squared_chances_;
};

}  // namespace lockstep::drafting
