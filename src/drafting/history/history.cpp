#include "drafting/history/history.h"

#include <algorithm>
#include <bit>

namespace lockstep::drafting {
namespace {

constexpr std::size_t kOwnRankingBytes = std::size_t{1} << 20;
/// A row after a rejected token is about a text that the model would not have written.
constexpr float kRejectedRowWeight = 0.5F;
/// A prediction starts out trusted like a copy that has run this long.
constexpr int kPredictionLeadIn = 12;

/// The rankings that a grammar's forced text must beat, and its own chance. It can be wrong about
/// whitespace, and about where the model ends a token.
constexpr float kSureOfHistory = 0.5F;
constexpr float kForcedConfidence = 0.9F;
/// Enough for the first not to be cut short.
constexpr std::size_t kForcedLookAhead = 3;

std::vector<Token> predicted_tokens(const Params& params, const tokenizer::Tokenizer& tokenizer) {
  if (const auto* text = std::get_if<std::string>(&*params.prediction)) {
    return tokenizer.encode(*text, {.add_special = false});
  }
  return std::get<std::vector<Token>>(*params.prediction);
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
    case same_shape: return hash_tokens({{shape_of(tokenizer_.piece(tokens.back()))}}, seed);
    case token_before_last: return hash_tokens(tail(tokens, 2).first(1), seed);
    case last_token: return hash_tokens(tail(tokens, 1), seed);
    case last_two: return hash_tokens(tail(tokens, 2), seed);
    case last_three: return hash_tokens(tail(tokens, 3), seed);
    default: return hash_tokens({{0}}, seed);
  }
}

void History::learn(std::size_t position, std::span<const Token> inputs, std::size_t accepted,
                    std::span<const Ranking> rankings, std::span<const Contender> contenders) {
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
  leanings_.add(contenders);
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
  const std::span<const Token> recent = tail(proposal.tokens, TextIndex::kLongestMatch);
  draft_.recent.assign(recent.begin(), recent.end());
  draft_.length = 0;
  draft_.cursor = cursor_;
  draft_.sampler = *proposal.sampler;
}

std::optional<Guess> History::guess(Evidence& evidence) const {
  gather(evidence);
  std::optional<Guess> best;
  if (!evidence.candidates.empty()) best = evidence.weigh();
  const std::vector<Token> forced = draft_.sampler->forced_tokens(kForcedLookAhead);
  if (forced.empty() || !draft_.sampler->allows(forced[0])) return best;
  if (!best || best->confidence < (best->token == forced[0] ? kForcedConfidence : kSureOfHistory)) {
    return Guess{forced[0], kForcedConfidence};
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
  // With the end of the prompt, since like prompts get like answers.
  const auto start = std::max(0, output_start_ - prompt_start_ - TextIndex::kLongestMatch);
  if (start < std::ssize(tokens)) shared_->add_text(salt_, tokens.subspan(start));
}

}  // namespace lockstep::drafting
