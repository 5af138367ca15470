#include "sampling/probabilities.h"

#include "kernels/elementary.h"

namespace lockstep::sampling {
namespace {

// `convert` takes the logarithm of a probability to the value reported.
template <class Convert>
Probabilities report_softmax(Candidates& candidates, Token token, std::size_t top_count,
                             Convert convert) {
  const double highest = candidates.max();
  const double log_sum = exact::log(candidates.total());
  const auto value_at = [&](std::size_t slot) {
    return convert(candidates.logits()[slot] - highest - log_sum);
  };
  const auto slot = candidates.slot_of(token);
  Probabilities report{.value = slot ? value_at(*slot) : convert(kRemoved)};
  const std::span<const Rank> best = candidates.ranked(top_count);
  report.top.reserve(best.size());
  for (const Rank rank : best)
    report.top.push_back({candidates.token(rank_slot(rank)), value_at(rank_slot(rank))});
  return report;
}

}  // namespace

Probabilities raw_logprobs(std::span<const float> logits, Token token, std::size_t top_count,
                           Workspace& workspace) {
  workspace.other.reset(logits);
  Probabilities report = report_softmax(workspace.other, token, top_count, saturate);
  for (std::size_t id = 0; id < logits.size() && report.top.size() < top_count; ++id) {
    if (logits[id] == kRemoved) report.top.push_back({static_cast<Token>(id), kLowestLogit});
  }
  return report;
}

Probabilities final_probabilities(Token token, std::size_t top_count, Workspace& workspace) {
  return report_softmax(workspace.candidates, token, top_count,
                        [](double logprob) { return static_cast<float>(exact::exp(logprob)); });
}

}  // namespace lockstep::sampling
