#include "sampling/stages/repetition.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/utf8.h"
#include "kernels/elementary.h"

namespace lockstep::sampling {
namespace {

constexpr std::size_t kMaxBreakerBytes = 40;
constexpr std::size_t kMaxTailTokens = 20;

// Tokenises text that may start or end inside a character.
class TailTokenizer {
 public:
  explicit TailTokenizer(const tokenizer::Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // Empty if the vocabulary cannot spell it.
  std::vector<Token> encode(std::string_view bytes) {
    std::vector<Token> tokens;
    while (!bytes.empty()) {
      const std::size_t valid = valid_utf8_length(bytes);
      if (valid == 0) {
        tokens.push_back(byte_token(bytes.front()));
      } else {
        const auto run = tokenizer_.encode(bytes.substr(0, valid),
                                           {.add_special = false, .parse_special = false});
        tokens.insert(tokens.end(), run.begin(), run.end());
      }
      bytes.remove_prefix(std::max<std::size_t>(valid, 1));
    }
    tokens.resize(std::min(tokens.size(), kMaxTailTokens));
    return tokens;
  }

 private:
  Token byte_token(char byte) {
    if (byte_tokens_.empty()) {
      byte_tokens_.assign(256, -1);
      for (auto token = static_cast<Token>(tokenizer_.size()); token-- > 0;) {
        const std::string_view piece = tokenizer_.piece(token);
        if (piece.size() == 1) byte_tokens_[static_cast<std::uint8_t>(piece[0])] = token;
      }
    }
    return byte_tokens_[static_cast<std::uint8_t>(byte)];
  }

  const tokenizer::Tokenizer& tokenizer_;
  std::vector<Token> byte_tokens_;
};

std::uint32_t& token_cell(RepetitionScratch& scratch, Token token) {
  const auto index = static_cast<std::size_t>(token);
  if (index >= scratch.by_token.size()) scratch.by_token.resize(2 * index + 1);
  return scratch.by_token[index];
}

// The Z algorithm, backwards: matches[k] is the length of the longest common suffix of the window
// and of the window without its last k tokens. Returns the largest.
std::size_t match_suffixes(std::span<const Token> window, std::vector<std::uint32_t>& matches) {
  const std::size_t size = window.size();
  if (matches.size() < size) matches.resize(2 * size);
  const auto back = [&](std::size_t distance) { return window[size - 1 - distance]; };
  std::size_t box_start = 0;
  std::size_t box_end = 0;
  std::size_t longest = 0;
  for (std::size_t k = 1; k < size; ++k) {
    std::size_t length =
        k < box_end ? std::min<std::size_t>(matches[k - box_start], box_end - k) : 0;
    while (k + length < size && back(length) == back(k + length)) ++length;
    matches[k] = static_cast<std::uint32_t>(length);
    longest = std::max(longest, length);
    if (k + length > box_end) {
      box_start = k;
      box_end = k + length;
    }
  }
  return longest;
}

}  // namespace

void apply_penalties(Candidates& candidates, std::span<const Token> window,
                     const ChainSettings& settings, std::optional<Token> exempt,
                     RepetitionScratch& scratch) {
  for (const Token token : window) ++token_cell(scratch, token);
  for (const Token token : window) {
    const std::uint32_t count = std::exchange(scratch.by_token[token], 0);
    const auto slot = count > 0 && token != exempt ? candidates.slot_of(token) : std::nullopt;
    if (!slot) continue;
    float& logit = candidates.edit_logits()[*slot];
    const double penalty = settings.repeat_penalty;
    const double scaled = logit > 0 ? logit / penalty : logit * penalty;
    logit =
        saturate(scaled - (count * double{settings.frequency_penalty} + settings.presence_penalty));
  }
}

SequenceBreakers::SequenceBreakers(std::span<const std::string> breakers,
                                   tokenizer::Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)) {
  std::vector<std::string_view> cut;
  for (const std::string_view breaker : breakers)
    cut.push_back(breaker.substr(0, kMaxBreakerBytes));
  automaton_ = text::StringAutomaton(cut);
  TailTokenizer tails(tokenizer_);
  for (const std::string_view breaker : cut) {
    State state = text::StringAutomaton::kStart;
    for (std::size_t length = 1; length < breaker.size(); ++length) {
      state = automaton_.next(state, breaker[length - 1]);
      if (state >= tails_.size()) tails_.resize(state + 1);
      tails_[state].push_back(tails.encode(breaker.substr(length)));
    }
  }
}

SequenceBreakers::Scan SequenceBreakers::scan(Token token) const {
  Scan found;
  for (const char byte : tokenizer_.piece(token)) {
    found.state = automaton_.next(found.state, byte);
    found.contains_breaker |= automaton_[found.state].match != text::StringAutomaton::kNoString;
  }
  return found;
}

std::size_t SequenceBreakers::tokens_since_break(std::span<const Token> window) const {
  for (std::size_t after = 0; after < window.size(); ++after) {
    const std::span<const Token> rest = window.last(after);
    const Scan head = scan(window[window.size() - 1 - after]);
    std::size_t longest = 0;
    for (State state = head.state; state != text::StringAutomaton::kStart;
         state = automaton_[state].fallback) {
      if (state >= tails_.size()) continue;
      for (const std::vector<Token>& tail : tails_[state]) {
        if (tail.size() <= after && std::equal(tail.begin(), tail.end(), rest.begin())) {
          longest = std::max(longest, tail.size());
        }
      }
    }
    if (longest > 0 || head.contains_breaker) return after - longest;
  }
  return window.size();
}

void apply_dry(Candidates& candidates, std::span<const Token> window, const ChainSettings& settings,
               const SequenceBreakers& breakers, RepetitionScratch& scratch) {
  const auto allowed = static_cast<std::size_t>(settings.dry_allowed_length);
  if (window.size() <= allowed) return;
  const std::size_t longest_repeat = match_suffixes(window, scratch.matches);
  if (longest_repeat < allowed) return;
  // A breaker that starts further back shortens no repeat.
  const std::size_t reach = std::min(window.size(), longest_repeat + kMaxTailTokens + 1);
  const std::size_t cap = breakers.tokens_since_break(window.last(reach));
  if (cap < allowed) return;

  // Calls visit(token, excess) for each token that has followed a repeat of at least `allowed`.
  const auto for_each_repeat = [&](auto visit) {
    for (std::size_t k = 1; k < window.size(); ++k) {
      const std::size_t length = std::min<std::size_t>(scratch.matches[k], cap);
      if (length >= allowed)
        visit(window[window.size() - k], static_cast<std::uint32_t>(length - allowed));
    }
  };
  for_each_repeat([&](Token token, std::uint32_t excess) {
    std::uint32_t& longest = token_cell(scratch, token);
    longest = std::max(longest, excess + 1);
  });
  constexpr double kLogOfLargestFloat = 88.7228391;
  const double log_base = exact::log(settings.dry_base);
  const double most =
      settings.dry_base > 1.000001F ? std::floor(kLogOfLargestFloat / log_base) : INFINITY;
  for_each_repeat([&](Token token, std::uint32_t) {
    const std::uint32_t longest = std::exchange(scratch.by_token[token], 0);
    if (longest == 0 || breakers.breaks_alone(token)) return;
    const double growth = exact::exp(std::min<double>(longest - 1, most) * log_base);
    candidates.add(token, -settings.dry_multiplier * growth);
  });
}

}  // namespace lockstep::sampling
