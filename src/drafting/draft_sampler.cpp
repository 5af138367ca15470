#include "drafting/draft_sampler.h"

#include <algorithm>
#include <cmath>

#include "lockstep/error.h"

namespace lockstep::drafting {
namespace {

bool row_scores(const sampling::PartialRow& row, Token token) {
  return row.tokens.empty() ? token < std::ssize(row.logits)
                            : std::ranges::count(row.tokens, token) > 0;
}

}  // namespace

// The shares are those of a softmax over the sampler's shortlist. The noise is added first, because
// the target picks another token only if its logits overturn the margin after noise.
std::optional<SampledRow> sample_draft_row(const sampling::PartialRow& row,
                                           const sampling::Sampler& sampler, float temperature,
                                           const std::optional<DraftToken>& hint,
                                           sampling::Workspace& workspace) {
  sampling::Pick pick;
  try {
    pick = sampler.guess(row, workspace);
  } catch (const Error&) {
    return std::nullopt;
  }
  const auto score = [&](const sampling::TokenValue& one) {
    return one.value + (temperature > 0 ? temperature * sampler.noise().gumbel(one.token) : 0);
  };
  const std::vector<sampling::TokenValue>& shortlist = workspace.shortlist;
  const auto own = std::ranges::find(shortlist, pick.token, &sampling::TokenValue::token);
  double total = 1;
  std::optional<double> hint_weight;
  // A pick from outside the shortlist was dictated, or raised by a bias, as it is for the target.
  if (own != shortlist.end()) {
    const double own_score = score(*own);
    for (const sampling::TokenValue& rival : shortlist) {
      if (rival.token == pick.token) continue;
      // A rival with a higher score lost to a penalty or a filter, and may lose in the target too.
      const double weight = std::exp(std::min(0.0, score(rival) - own_score));
      total += weight;
      if (hint && rival.token == hint->token) hint_weight = weight;
    }
  }
  if (hint && hint->token == pick.token) hint_weight = 1;
  if (hint && !hint_weight && row_scores(row, hint->token)) hint_weight = 0;

  Opinions opinions = {.pick = {pick.token, static_cast<float>(1 / total)}, .hint = hint};
  if (hint_weight) opinions.hint_share = static_cast<float>(*hint_weight / total);
  return SampledRow{pick, opinions};
}

}  // namespace lockstep::drafting
