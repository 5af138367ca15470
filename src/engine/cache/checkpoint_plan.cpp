#include "engine/cache/checkpoint_plan.h"

#include <algorithm>

#include "engine/cache/state.h"

namespace lockstep::engine {
namespace {

std::vector<int> spaced_out(const std::vector<int>& boundaries, int min_gap) {
  std::vector<int> kept;
  for (const int boundary : boundaries) {
    if (boundary - (kept.empty() ? 0 : kept.back()) >= min_gap) kept.push_back(boundary);
  }
  return kept;
}

bool any_within(const std::vector<int>& ascending, int position, int distance) {
  const auto next = std::ranges::upper_bound(ascending, position - distance);
  return next != ascending.end() && *next < position + distance;
}

/// The candidates, the most valuable first.
std::vector<int> rank_checkpoints(const std::vector<int>& boundaries, int length, int resume,
                                  int common, const CheckpointOptions& options) {
  std::vector<int> ranked;
  // The last two start the reply and the last message: for regenerating, and for editing.
  std::copy_n(boundaries.rbegin(), std::min<std::size_t>(boundaries.size(), 2),
              std::back_inserter(ranked));
  const int interval = options.fallback_interval;
  if (interval > 0 && !any_within(boundaries, length, options.min_gap)) {
    ranked.push_back(length - options.min_gap / 2);
  }
  const std::vector<int> spaced = spaced_out(boundaries, options.min_gap);
  ranked.push_back(spaced.empty() ? interval : spaced.front());
  // A prompt that parts from an earlier one here is likely to be followed by more that do.
  ranked.push_back(common);
  ranked.push_back(resume);
  ranked.insert(ranked.end(), spaced.rbegin(), spaced.rend());
  for (int at = interval > 0 ? length / interval * interval : 0; at > resume; at -= interval) {
    if (!any_within(spaced, at, options.min_gap)) ranked.push_back(at);
  }
  return ranked;
}

}  // namespace

std::vector<int> message_boundaries(const tokenizer::Tokenizer& tokenizer,
                                    std::span<const Token> prompt) {
  std::vector<int> boundaries;
  bool in_run = false;
  for (int i = 0; i < count(prompt); ++i) {
    const tokenizer::TokenKind kind = tokenizer.kind(prompt[i]);
    if (kind == tokenizer::TokenKind::control || kind == tokenizer::TokenKind::user_defined) {
      in_run = true;
    } else if (in_run) {
      const std::string_view piece = tokenizer.piece(prompt[i]);
      in_run = !piece.empty() && piece.find_first_not_of(" \t\r\n") == std::string_view::npos;
      if (!in_run) boundaries.push_back(i);
    }
  }
  return boundaries;
}

std::vector<int> plan_checkpoints(const tokenizer::Tokenizer& tokenizer,
                                  std::span<const Token> prompt, int resume, int common,
                                  const CheckpointOptions& options) {
  std::vector<int> plan;
  if (options.max_bytes == 0) return plan;
  const int length = count(prompt);
  const std::vector<int> boundaries = message_boundaries(tokenizer, prompt);
  for (const int at : rank_checkpoints(boundaries, length, resume, common, options)) {
    if (at <= 0 || at < resume || at >= length || std::ranges::binary_search(plan, at)) continue;
    plan.insert(std::ranges::upper_bound(plan, at), at);
    if (std::ssize(plan) == options.max_count) break;
  }
  return plan;
}

}  // namespace lockstep::engine
