#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "drafting/history/ranking_table.h"

namespace lockstep::drafting {

/// A token that the model weighed for one place.
struct Contender {
  Token token = 0;
  float gap = 0;  // below the best logit
};

/// The tokens that the model has had in mind lately. A token that is due soon is usually among the
/// likelier few hundred some places before its own.
class Leanings {
 public:
  static constexpr std::size_t kContenders = 256;

  /// Each is from 0 to 1.
  struct Leaning {
    float newest = 0;   // in the last row
    float lasting = 0;  // over the last few
  };

  /// Takes the contenders of the row that gave the newest token.
  void add(std::span<const Contender> contenders);
  Leaning towards(Token token) const;

 private:
  struct Slot {
    Token token = -1;
    int row = 0;  // the last that had the token
    Leaning leaning;
  };

  /// A token that needs another's slot takes it.
  std::vector<Slot> slots_ = std::vector<Slot>(16 * kContenders);
  int rows_ = 0;
};

/// Sets `contenders` to the best of a row, the best first.
void find_contenders(std::span<const float> logits, sampling::Candidates& scratch,
                     std::vector<Contender>& contenders);

}  // namespace lockstep::drafting
