#include "drafting/history/history.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lockstep::drafting {
namespace {

constexpr std::size_t kOwnRankingBytes = std::size_t{1} << 20;
/// A row after a rejected token follows text that the model would not have written, so it counts
/// less.
constexpr float kRejectedRowWeight = 0.5F;
/// A prediction starts out trusted like a copy that has run this long.
constexpr int kPredictionLeadIn = 12;

/// Forced text is drafted unless history prefers another token with this confidence. It is not
/// certain itself, because it can be wrong about white space and about where a token ends.
constexpr float kSureOfHistory = 0.5F;
constexpr float kForcedConfidence = 0.9F;
/// How many forced tokens to encode, so that the first is not cut short.
constexpr std::size_t kForcedLookAhead = 3;

std::vector<Token> predicted_tokens(const Params& params, const tokenizer::Tokenizer& tokenizer) {
  if (const auto* text = std::get_if<std::string>(&*params.prediction)) {
    return tokenizer.encode(*text, {.add_special = false});
  }
  return std::get<std::vector<Token>>(*params.prediction);
}

/// A ranked token with less of the probability is not worth scoring for that alone.
constexpr float kLeastShare = 0.02F;
constexpr int kSimilarityWindow = 12;
constexpr std::size_t kRunnersUp = 4;

/// 0 for 0, and about 1 for 32.
float squash(float count) { return std::log2(1 + count) / 5; }

void raise(float& feature, float value) { feature = std::max(feature, value); }

float similarity(std::span<const Token> a, std::span<const Token> b) {
  const std::size_t window = std::min<std::size_t>({a.size(), b.size(), kSimilarityWindow});
  int same = 0;
  for (std::size_t i = 1; i <= window; ++i) same += a[a.size() - i] == b[b.size() - i] ? 1 : 0;
  return static_cast<float>(same) / kSimilarityWindow;
}

void add_ranked(std::span<const Ranked> ranking, int feature, Features& features, float scale = 1) {
  for (const Ranked& ranked : ranking) {
    const float share = ranked.share * scale;
    if (share >= kLeastShare)
      raise(features.candidate_for(ranked.token).values[feature], std::sqrt(share));
  }
}

}  // namespace

SharedHistory::SharedHistory(std::size_t bytes)
    : rankings_(bytes / 2),
      max_text_bytes_(bytes / 2),
      max_tokens_(static_cast<int>(std::bit_floor(
          std::min<std::size_t>(max_text_bytes_ / TextIndex::kMaxBytesPerToken, 1 << 24)))) {}

void SharedHistory::add_text(model::Salt salt, std::span<const Token> tokens) {
  TextIndex& text = texts_.edit(salt);
  tokens = tail(tokens, max_tokens_ / 4);
  if (text.size() + std::ssize(tokens) + 1 >= max_tokens_) text.drop_oldest(text.size() / 2);
  text.append(tokens);
  text.append({&kTextBreak, 1});
  texts_.trim(max_text_bytes_, std::mem_fn(&TextIndex::bytes));
}

History::History(const tokenizer::Tokenizer& tokenizer, SharedHistory* shared, model::Salt salt)
    : tokenizer_(tokenizer), shared_(shared), salt_(salt) {
  if (shared == nullptr) own_.emplace(kOwnRankingBytes);
}

std::uint64_t History::key(Context context, std::span<const Token> tokens) const {
  const std::uint64_t seed = salt_ ^ ((context + 1ULL) << 32);
  switch (context) {
    case same_class: return hash_tokens({{class_of(tokenizer_.piece(tokens.back()))}}, seed);
    case token_before_last: return hash_tokens(tail(tokens, 2).first(1), seed);
    case last_token: return hash_tokens(tail(tokens, 1), seed);
    case last_two: return hash_tokens(tail(tokens, 2), seed);
    case last_three: return hash_tokens(tail(tokens, 3), seed);
    default: return hash_tokens({{0}}, seed);
  }
}

void History::learn(std::size_t position, std::span<const Token> inputs, std::size_t accepted,
                    std::span<const Ranking> rankings, std::span<const TopLogit> top_logits) {
  std::vector<Token>& context = draft_.recent;
  context.clear();
  if (const std::size_t end = prompt_start_ + position; end <= text_.tokens().size()) {
    const std::span<const Token> before = tail(text_.tokens().first(end), 2);
    context.assign(before.begin(), before.end());
  }
  RankingTable& table = shared_ != nullptr ? shared_->rankings() : *own_;
  for (std::size_t row = 0; row < inputs.size(); ++row) {
    context.push_back(inputs[row]);
    for (int kind = 0; kind < kContexts; ++kind) {
      table.add(key(static_cast<Context>(kind), context), rankings[row],
                row <= accepted ? 1 : kRejectedRowWeight);
    }
  }
  last_step_.assign(rankings.begin() + accepted, rankings.end());
  top_logits_.add(top_logits);
}

/// The prediction goes first, after a copy of the prompt's end, so that the output's start matches.
std::shared_ptr<const History::Opening> History::read_opening(std::span<const Token> prompt,
                                                              const Params& params) const {
  auto opening = std::make_shared<Opening>();
  TextIndex& text = opening->text;
  if (const auto prediction = predicted_tokens(params, tokenizer_); !prediction.empty()) {
    text.append(tail(prompt, kPredictionLeadIn));
    opening->cursor = {.position = text.size(), .run = kPredictionLeadIn};
    text.append(prediction);
    text.append({&kTextBreak, 1});
  }
  opening->prompt_start = text.size();
  text.append(prompt);
  return opening;
}

void History::start(const Proposal& proposal, const History* sibling) {
  const std::span<const Token> prompt = proposal.tokens.first(
      proposal.tokens.size() - std::min(proposal.generated, proposal.tokens.size()));
  // A context shift may have changed the prompt since the sibling started.
  const bool is_same =
      sibling != nullptr &&
      std::ranges::equal(sibling->opening_->text.tokens().subspan(sibling->prompt_start_), prompt);
  opening_ = is_same ? sibling->opening_ : read_opening(prompt, *proposal.params);
  text_ = TextIndex({opening_, &opening_->text});
  cursor_ = opening_->cursor;
  prompt_start_ = opening_->prompt_start;
  output_start_ = text_.size();
  temperature_ = std::clamp(*proposal.params->temperature, 0.0F, 1.5F);
}

void History::begin(const Proposal& proposal, const History* sibling) {
  if (!started()) {
    start(proposal, sibling);
  } else {
    text_.truncate(prompt_start_ + static_cast<int>(proposal.unchanged));
    output_start_ = std::min(output_start_, text_.size());
  }
  for (std::size_t i = text_.size() - prompt_start_; i < proposal.tokens.size(); ++i) {
    text_.append(proposal.tokens.subspan(i, 1));
    cursor_.follow(text_, proposal.tokens.first(i + 1));
  }
  restart(proposal);
}

void History::restart(const Proposal& proposal) {
  const std::span<const Token> recent = tail(proposal.tokens, TextIndex::kLongestMatch);
  draft_.recent.assign(recent.begin(), recent.end());
  draft_.length = 0;
  draft_.cursor = cursor_;
  draft_.sampler = *proposal.sampler;
}

std::optional<DraftToken> History::next_token(Features& features) const {
  gather(features);
  std::optional<DraftToken> best;
  if (!features.candidates.empty()) best = features.best();
  const std::vector<Token> forced = draft_.sampler->forced_tokens(kForcedLookAhead);
  if (forced.empty() || !draft_.sampler->allows(forced[0])) return best;
  if (!best || best->confidence < (best->token == forced[0] ? kForcedConfidence : kSureOfHistory)) {
    return DraftToken{forced[0], kForcedConfidence};
  }
  return best;
}

void History::extend(Token token) {
  draft_.recent.push_back(token);
  ++draft_.length;
  draft_.cursor.follow(text_, draft_.recent);
  draft_.sampler->accept(token);
}

void History::finish(std::span<const Token> tokens) {
  if (shared_ == nullptr || !started()) return;
  // The end of the prompt is kept too, since similar prompts get similar answers.
  const auto start = std::max(0, output_start_ - prompt_start_ - TextIndex::kLongestMatch);
  if (start < std::ssize(tokens)) shared_->add_text(salt_, tokens.subspan(start));
}

TokenClass class_of(std::string_view piece) {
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

/// The network is fitted to exactly these features, so fit it again after any change to them.
void History::gather(Features& features) const {
  features.clear();
  add_matches(text_, features);
  const TextIndex* earlier = shared_ != nullptr ? shared_->text(salt_) : nullptr;
  if (earlier != nullptr) add_matches(*earlier, features);
  add_cursor(features);
  add_rankings(features);
  add_last_step(features);
  describe_candidates(features);

  features.context[context_feature::always] = 1;
  features.context[context_feature::temperature] = temperature_;
  const TokenClass last_class = class_of(tokenizer_.piece(draft_.recent.back()));
  features.context[context_feature::last_class + int{last_class}] = 1;
}

void History::add_matches(const TextIndex& text, Features& features) const {
  const bool own = &text == &text_;
  const int first_feature = own ? 0 : token_feature::earlier_match;
  Match best;
  float votes = 0;
  float count = 0;
  text.for_each_match(draft_.recent, [&](const Match& match) {
    Features::Candidate& candidate = features.candidate_for(text.tokens()[match.position]);
    float* values = &candidate.values[first_feature];
    const auto vote = static_cast<float>(match.length * match.length);
    raise(values[token_feature::match_length], squash(match.length));
    raise(values[token_feature::match_similarity],
          similarity(text.tokens().first(match.position), draft_.recent));
    values[token_feature::match_votes] += vote;
    ++values[token_feature::match_count];
    if (own) add_own_match(match, candidate);
    votes += vote;
    ++count;
    if (match.length > best.length) best = match;
  });
  if (count == 0) return;

  for (Features::Candidate& candidate : features.candidates) {
    float* values = &candidate.values[first_feature];
    if (values[token_feature::match_count] == 0) continue;
    values[token_feature::match_votes] /= votes;
    values[token_feature::match_count] = squash(values[token_feature::match_count]);
  }
  features.candidate_for(text.tokens()[best.position])
      .values[first_feature + token_feature::match_is_best] = 1;
  float* context = &features.context[own ? 0 : context_feature::kPerText];
  context[context_feature::longest_match] = squash(best.length);
  context[context_feature::match_count] = squash(count);
}

void History::add_own_match(const Match& match, Features::Candidate& candidate) const {
  constexpr float kRecent = 32;  // tokens
  if (match.position >= output_start_) {
    raise(candidate.values[token_feature::match_in_output], squash(match.length));
  }
  raise(candidate.values[token_feature::match_recency],
        kRecent / (kRecent + text_.size() - match.position));
  if (draft_.cursor.near(match.position)) candidate.values[token_feature::match_near_cursor] = 1;
}

void History::add_cursor(Features& features) const {
  const Cursor& cursor = draft_.cursor;
  if (cursor.run == 0) return;
  const auto add = [&](int position, int feature) {
    if (position >= text_.size() || text_.tokens()[position] < 0) return;
    features.candidate_for(text_.tokens()[position]).values[feature] = 1;
  };
  add(cursor.position,
      cursor.misses == 0 ? token_feature::at_cursor : token_feature::waiting_at_cursor);
  if (cursor.misses > 0) add(cursor.position + cursor.misses, token_feature::past_cursor);
  features.context[context_feature::cursor_run] = squash(std::min(cursor.run, 256));
  features.context[context_feature::cursor_misses] = squash(cursor.misses);
}

void History::add_rankings(Features& features) const {
  for (int kind = 0; kind < kContexts; ++kind) {
    const auto* entry = rankings().find(key(static_cast<Context>(kind), draft_.recent));
    if (entry == nullptr) continue;
    add_ranked(entry->tokens, token_feature::ranked_after + kind, features);
    features.context[context_feature::rankings_seen + kind] = squash(entry->weight);
  }
}

void History::add_last_step(Features& features) const {
  if (draft_.length + 1 < last_step_.size()) {
    add_ranked(last_step_[draft_.length + 1], token_feature::after_rejected, features);
  }
  if (draft_.length > 0 || last_step_.empty()) return;
  features.context[context_feature::first_of_draft] = 1;

  // The model often wavers between a word and the one that it then puts next.
  const Ranking& last = last_step_.front();
  for (std::size_t place = 0; place < last.size() && last[place].share > 0; ++place) {
    const auto [token, share] = last[place];
    if (token == draft_.recent.back()) {
      features.context[context_feature::last_share] = share;
      continue;
    }
    features.candidate_for(token).values[token_feature::runner_up] = std::sqrt(std::sqrt(share));
    if (place > kRunnersUp) continue;
    if (const auto* entry = rankings().find(key(last_token, {&token, 1}))) {
      add_ranked(entry->tokens, token_feature::after_runner_up, features, 1 / (1 + 0.5F * place));
    }
  }
}

void History::add_uses(Features::Candidate& candidate) const {
  float in_prompt = 0;
  float in_output = 0;
  text_.for_each_match({&candidate.token, 1}, [&](const Match& match) {
    ++(match.position > output_start_ ? in_output : in_prompt);
  });
  candidate.values[token_feature::uses_in_prompt] = squash(in_prompt);
  candidate.values[token_feature::uses_in_output] = squash(in_output);
}

void History::describe_candidates(Features& features) const {
  const sampling::Sampler& sampler = *draft_.sampler;
  std::erase_if(features.candidates, [&](const Features::Candidate& candidate) {
    return static_cast<std::size_t>(candidate.token) >= tokenizer_.size() ||
           !sampler.allows(candidate.token);
  });
  for (Features::Candidate& candidate : features.candidates) {
    add_uses(candidate);
    auto& [token, values] = candidate;
    const RecentTopLogits::Closeness closeness = top_logits_.closeness_of(token);
    values[token_feature::newest_closeness] = closeness.newest;
    values[token_feature::average_closeness] = closeness.average;
    // The sampler will add just this to the token's logit, so it is known before the logit is.
    if (temperature_ > 0)
      values[token_feature::noise] = temperature_ * sampler.noise().gumbel(token) / 3;
    // Tokenizers number the tokens that they merged first, the common ones, lowest.
    values[token_feature::rarity] = std::sqrt(static_cast<float>(token) / tokenizer_.size());
    values[token_feature::repeats_last] = token == draft_.recent.back() ? 1 : 0;
    values[token_feature::token_class + int{class_of(tokenizer_.piece(token))}] = 1;
  }
}

}  // namespace lockstep::drafting
