#include "sampling/stages/infill.h"

#include <algorithm>
#include <vector>

namespace lockstep::sampling {
namespace {

/// Every pair of candidates is compared. Editors ask for a top_k of 40.
constexpr std::size_t kMaxInfillCandidates = 256;
/// The end tokens win if this many times their probability, for each candidate, beats the texts'.
constexpr double kEndAdvantage = 3;
constexpr double kLikelyText = 0.2;

struct InfillCandidate {
  std::int32_t slot;
  double probability;
  bool ends;
  std::string_view text;  // empty for a control token
};

using InfillCandidates = std::vector<InfillCandidate>;

/// The best first.
InfillCandidates list_for_infill(Candidates& candidates, const tokenizer::Tokenizer& tokenizer) {
  const std::span<const float> weights = candidates.weights();
  InfillCandidates list;
  for (const Rank rank : candidates.ranked(kMaxInfillCandidates)) {
    const std::size_t slot = rank_slot(rank);
    const Token token = candidates.token(slot);
    const bool ends = tokenizer.is_end(token);
    const bool is_text = !ends && tokenizer.kind(token) != tokenizer::TokenKind::control;
    list.push_back({static_cast<std::int32_t>(slot), weights[slot] / candidates.total(), ends,
                    is_text ? tokenizer.piece(token) : ""});
  }
  return list;
}

double infill_mass(const InfillCandidates& list, bool ends) {
  double mass = 0;
  for (const InfillCandidate& each : list) mass += each.ends == ends ? each.probability : 0;
  return mass;
}

/// "re" and "return" agree on what comes next, so the likelier one takes both probabilities.
void pool_prefixes(InfillCandidates& list) {
  for (InfillCandidate& start : list) {
    for (InfillCandidate& whole : list) {
      if (start.text.empty()) break;
      if (&whole == &start || !whole.text.starts_with(start.text)) continue;
      const bool whole_wins = whole.probability > start.probability;
      InfillCandidate& loser = whole_wins ? start : whole;
      (whole_wins ? whole : start).probability += loser.probability;
      loser.probability = 0;
      loser.text = {};
    }
  }
}

/// Returns how many texts are left.
std::size_t drop_texts_below(InfillCandidates& list, double probability) {
  std::erase_if(list,
                [&](const auto& each) { return !each.ends && each.probability < probability; });
  return std::ranges::count(list, false, &InfillCandidate::ends);
}

}  // namespace

std::optional<Token> allowed_infill_end(const Candidates& candidates,
                                        const tokenizer::Tokenizer& tokenizer) {
  const tokenizer::SpecialTokens& special = tokenizer.special();
  const std::optional<Token> end = special.eot ? special.eot : special.eos;
  return end && candidates.slot_of(*end) ? end : std::nullopt;
}

void keep_for_infill(Candidates& candidates, const tokenizer::Tokenizer& tokenizer,
                     std::optional<Token> end) {
  InfillCandidates list = list_for_infill(candidates, tokenizer);
  const auto count = static_cast<double>(list.size());
  if (kEndAdvantage * count * infill_mass(list, true) > infill_mass(list, false)) {
    std::erase_if(list, [](const InfillCandidate& each) { return !each.ends; });
  } else {
    pool_prefixes(list);
    const InfillCandidate best = *std::ranges::max_element(list, {}, &InfillCandidate::probability);
    const std::size_t texts = drop_texts_below(list, kLikelyText);
    if (texts == 0 && end) return candidates.replace_with(*end);
    const double mass = infill_mass(list, true) + infill_mass(list, false);
    if (drop_texts_below(list, mass / static_cast<double>(texts + 1)) == 0) list = {best};
  }
  std::vector<std::int32_t> slots;
  slots.reserve(list.size());
  for (const InfillCandidate& each : list) slots.push_back(each.slot);
  std::ranges::sort(slots);
  candidates.keep(slots);
}

}  // namespace lockstep::sampling
