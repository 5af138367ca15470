#include "drafting/history/cursor.h"

namespace lockstep::drafting {
namespace {

/// A cursor waits through an edit for as many tokens as it had copied, up to this.
constexpr int kLongestEdit = 64;
/// A match near the cursor counts as this much longer.
constexpr int kNearBonus = 3;

}  // namespace

void Cursor::follow(const TextIndex& text, std::span<const Token> output) {
  if (run > 0 && misses == 0 && position < text.size() &&
      text.tokens()[position] == output.back()) {
    ++position;
    ++run;
    return;
  }
  if (++misses > std::min(run, kLongestEdit)) run = 0;

  // One token in common is chance, and a waiting cursor leaves its place only for a long match.
  int best_score = run > 0 ? 1 + kNearBonus : 1;
  Match best;
  const auto consider = [&](const Match& match) {
    const int score = match.length + (near(match.position) ? kNearBonus : 0);
    if (score <= best_score) return;
    best_score = score;
    best = match;
  };
  for (int place = position; near(place) && place < text.size(); ++place) {
    consider({place, text.match_length(place, output)});
  }
  text.for_each_match(output, consider);
  if (best.length == 0) return;
  *this = {.position = best.position, .run = best.length + (near(best.position) ? run / 2 : 0)};
}

}  // namespace lockstep::drafting
