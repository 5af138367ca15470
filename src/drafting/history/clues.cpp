// The part of History that turns what it holds into Evidence. The network's weights are fitted to
// exactly these numbers, so fit them again after any change here.

#include <algorithm>
#include <cmath>

#include "drafting/history/history.h"

namespace lockstep::drafting {
namespace {

/// A ranked token with less of the probability is not worth scoring for that alone.
constexpr float kLeastShare = 0.02F;
constexpr int kLikenessWindow = 12;
constexpr std::size_t kRunnersUp = 4;

/// 0 for 0, and about 1 for 32.
float squash(float count) { return std::log2(1 + count) / 5; }

void raise(float& clue, float value) { clue = std::max(clue, value); }

float likeness(std::span<const Token> a, std::span<const Token> b) {
  const std::size_t window = std::min<std::size_t>({a.size(), b.size(), kLikenessWindow});
  int same = 0;
  for (std::size_t i = 1; i <= window; ++i) same += a[a.size() - i] == b[b.size() - i] ? 1 : 0;
  return static_cast<float>(same) / kLikenessWindow;
}

void add_ranked(std::span<const Ranked> ranking, int clue, Evidence& evidence, float scale = 1) {
  for (const Ranked& ranked : ranking) {
    const float share = ranked.share * scale;
    if (share >= kLeastShare) raise(evidence.about(ranked.token).clues[clue], std::sqrt(share));
  }
}

}  // namespace

Shape shape_of(std::string_view piece) {
  constexpr std::size_t kLongestShortWord = 4;
  const std::size_t start = piece.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos) return whitespace;
  const auto first = static_cast<unsigned char>(piece[start]);
  if (first >= '0' && first <= '9') return digits;
  if (first >= 'A' && first <= 'Z') return capitalised;
  if ((first < 'a' || first > 'z') && first < 0x80) return punctuation;
  if (start == 0) return word_part;
  return piece.size() - start <= kLongestShortWord ? short_word : long_word;
}

void History::gather(Evidence& evidence) const {
  evidence.clear();
  add_matches(text_, evidence);
  const TextIndex* earlier = shared_ != nullptr ? shared_->text(salt_) : nullptr;
  if (earlier != nullptr) add_matches(*earlier, evidence);
  add_cursor(evidence);
  add_rankings(evidence);
  add_last_step(evidence);
  describe_candidates(evidence);

  evidence.circumstances[circumstance::always] = 1;
  evidence.circumstances[circumstance::temperature] = temperature_;
  const Shape last_shape = shape_of(tokenizer_.piece(draft_.recent.back()));
  evidence.circumstances[circumstance::last_shape + int{last_shape}] = 1;
}

void History::add_matches(const TextIndex& text, Evidence& evidence) const {
  const bool own = &text == &text_;
  const int first_clue = own ? 0 : clue::earlier_match;
  Match best;
  float votes = 0;
  float count = 0;
  text.for_each_match(draft_.recent, [&](const Match& match) {
    Evidence::Candidate& candidate = evidence.about(text.tokens()[match.position]);
    float* clues = &candidate.clues[first_clue];
    const auto vote = static_cast<float>(match.length * match.length);
    raise(clues[clue::match_length], squash(match.length));
    raise(clues[clue::match_likeness],
          likeness(text.tokens().first(match.position), draft_.recent));
    clues[clue::match_votes] += vote;
    ++clues[clue::match_count];
    if (own) add_own_match(match, candidate);
    votes += vote;
    ++count;
    if (match.length > best.length) best = match;
  });
  if (count == 0) return;

  for (Evidence::Candidate& candidate : evidence.candidates) {
    float* clues = &candidate.clues[first_clue];
    if (clues[clue::match_count] == 0) continue;
    clues[clue::match_votes] /= votes;
    clues[clue::match_count] = squash(clues[clue::match_count]);
  }
  evidence.about(text.tokens()[best.position]).clues[first_clue + clue::match_is_best] = 1;
  float* circumstances = &evidence.circumstances[own ? 0 : circumstance::kPerText];
  circumstances[circumstance::longest_match] = squash(best.length);
  circumstances[circumstance::match_count] = squash(count);
}

void History::add_own_match(const Match& match, Evidence::Candidate& candidate) const {
  constexpr float kRecent = 32;  // tokens
  if (match.position >= output_start_) {
    raise(candidate.clues[clue::match_in_output], squash(match.length));
  }
  raise(candidate.clues[clue::match_recency], kRecent / (kRecent + text_.size() - match.position));
  if (draft_.cursor.near(match.position)) candidate.clues[clue::match_near_cursor] = 1;
}

void History::add_cursor(Evidence& evidence) const {
  const Cursor& cursor = draft_.cursor;
  if (cursor.run == 0) return;
  const auto add = [&](int position, int clue) {
    if (position >= text_.size() || text_.tokens()[position] < 0) return;
    evidence.about(text_.tokens()[position]).clues[clue] = 1;
  };
  add(cursor.position, cursor.misses == 0 ? clue::at_cursor : clue::waiting_at_cursor);
  if (cursor.misses > 0) add(cursor.position + cursor.misses, clue::past_cursor);
  evidence.circumstances[circumstance::cursor_run] = squash(std::min(cursor.run, 256));
  evidence.circumstances[circumstance::cursor_misses] = squash(cursor.misses);
}

void History::add_rankings(Evidence& evidence) const {
  for (int kind = 0; kind < kContexts; ++kind) {
    const auto* entry = rankings().find(key(static_cast<Context>(kind), draft_.recent));
    if (entry == nullptr) continue;
    add_ranked(entry->tokens, clue::ranked_after + kind, evidence);
    evidence.circumstances[circumstance::rankings_seen + kind] = squash(entry->weight);
  }
}

void History::add_last_step(Evidence& evidence) const {
  if (draft_.length + 1 < last_step_.size()) {
    add_ranked(last_step_[draft_.length + 1], clue::after_rejected, evidence);
  }
  if (draft_.length > 0 || last_step_.empty()) return;
  evidence.circumstances[circumstance::first_of_draft] = 1;

  // The model often wavers between a word and the one that it then puts next.
  const Ranking& last = last_step_.front();
  for (std::size_t place = 0; place < last.size() && last[place].share > 0; ++place) {
    const auto [token, share] = last[place];
    if (token == draft_.recent.back()) {
      evidence.circumstances[circumstance::last_share] = share;
      continue;
    }
    evidence.about(token).clues[clue::runner_up] = std::sqrt(std::sqrt(share));
    if (place > kRunnersUp) continue;
    if (const auto* entry = rankings().find(key(last_token, {&token, 1}))) {
      add_ranked(entry->tokens, clue::after_runner_up, evidence, 1 / (1 + 0.5F * place));
    }
  }
}

void History::add_uses(Evidence::Candidate& candidate) const {
  float in_prompt = 0;
  float in_output = 0;
  text_.for_each_match({&candidate.token, 1}, [&](const Match& match) {
    ++(match.position > output_start_ ? in_output : in_prompt);
  });
  candidate.clues[clue::uses_in_prompt] = squash(in_prompt);
  candidate.clues[clue::uses_in_output] = squash(in_output);
}

void History::describe_candidates(Evidence& evidence) const {
  const sampling::Sampler& sampler = *draft_.sampler;
  std::erase_if(evidence.candidates, [&](const Evidence::Candidate& candidate) {
    return static_cast<std::size_t>(candidate.token) >= tokenizer_.size() ||
           !sampler.allows(candidate.token);
  });
  for (Evidence::Candidate& candidate : evidence.candidates) {
    add_uses(candidate);
    auto& [token, clues] = candidate;
    const Leanings::Leaning leaning = leanings_.towards(token);
    clues[clue::newest_leaning] = leaning.newest;
    clues[clue::lasting_leaning] = leaning.lasting;
    // The sampler will add just this to the token's logit, so it is known before the logit is.
    if (temperature_ > 0) clues[clue::noise] = temperature_ * sampler.noise().gumbel(token) / 3;
    // Tokenizers number the tokens that they merged first, the common ones, lowest.
    clues[clue::rarity] = std::sqrt(static_cast<float>(token) / tokenizer_.size());
    clues[clue::repeats_last] = token == draft_.recent.back() ? 1 : 0;
    clues[clue::shape + int{shape_of(tokenizer_.piece(token))}] = 1;
  }
}

}  // namespace lockstep::drafting
