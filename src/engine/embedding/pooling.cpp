#include "engine/embedding/pooling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "kernels/elementary.h"

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 6> kPoolingNames = {"none", "mean", "cls",
                                                           "last", "rank", "max"};

}  // namespace

Pooling parse_pooling(std::string_view name) {
  for (std::size_t i = 0; i < kPoolingNames.size(); ++i) {
    if (equal_ignoring_case(name, kPoolingNames[i])) return static_cast<Pooling>(i);
  }
  fail(ErrorKind::invalid_argument, "pooling is '{:.80}'; expected one of {}", name,
       fmt::join(kPoolingNames, ", "));
}

std::string_view pooling_name(Pooling pooling) {
  const auto index = static_cast<std::size_t>(pooling);
  if (index >= kPoolingNames.size()) {
    fail(ErrorKind::invalid_argument, "{} is not a pooling", static_cast<int>(pooling));
  }
  return kPoolingNames[index];
}

namespace engine {
namespace {

// Sharing costs a pass of its own, and a copied page for each passage.
constexpr std::size_t kFewestSharedTokens = 8;

// Leaves each passage its last token, whose state is wanted.
std::size_t count_shared_tokens(std::span<const Passage> passages) {
  if (passages.size() < 2) return 0;
  std::span<const Token> shared = passages.front().tokens;
  for (const Passage& passage : passages) {
    const auto rest = std::span(passage.tokens).first(passage.tokens.size() - 1);
    shared = shared.first(std::ranges::mismatch(shared, rest).in1 - shared.begin());
  }
  return shared.size() >= kFewestSharedTokens ? shared.size() : 0;
}

}  // namespace

TokenRange pooled_tokens(Pooling pooling, std::size_t tokens, std::size_t skipped) {
  if (pooling == Pooling::none) return {0, tokens};
  const std::size_t first = pooling == Pooling::last ? tokens - 1 : std::min(skipped, tokens - 1);
  return {first, pooling == Pooling::cls ? first + 1 : tokens};
}

void pool_state(Pooling pooling, std::span<const float> state, std::vector<float>& pooled) {
  if (pooled.empty() || pooling == Pooling::none) {
    pooled.insert(pooled.end(), state.begin(), state.end());
  } else if (pooling == Pooling::mean) {
    for (std::size_t i = 0; i < state.size(); ++i) pooled[i] += state[i];
  } else {
    for (std::size_t i = 0; i < state.size(); ++i) {
      if (state[i] > pooled[i] || std::isnan(state[i])) pooled[i] = state[i];
    }
  }
}

void normalise_embedding(int norm, std::span<float> values) {
  constexpr double largest_integer = 32760;  // llama.cpp's, a little inside 16 bits
  double largest = 0;
  for (const float value : values) largest = std::max<double>(largest, std::abs(value));
  if (norm < 0 || largest == 0) return;
  double divisor = largest / largest_integer;
  if (norm > 0) {
    // Relative to the largest value, no power overflows.
    double sum = 0;
    for (const float value : values) {
      const double share = std::abs(value) / largest;
      sum += norm == 2 ? share * share : exact::pow(share, norm);
    }
    divisor = largest * (norm == 2 ? std::sqrt(sum) : exact::pow(sum, 1.0 / norm));
  }
  for (float& value : values) value = static_cast<float>(value / divisor);
}

PoolingJob::PoolingJob(std::span<const Passage> passages, Pooling pooling, std::size_t width,
                       bool causal)
    : passages_(passages),
      pooling_(pooling),
      width_(width),
      causal_(causal),
      pooled_(passages.size()) {
  if (causal && pooling == Pooling::last) shared_tokens_ = count_shared_tokens(passages);
  total_tokens_ = shared_tokens_;
  for (const Passage& passage : passages) total_tokens_ += end_of(passage) - shared_tokens_;
}

TokenRange PoolingJob::pooled_range(const Passage& passage) const {
  return pooled_tokens(pooling_, passage.tokens.size(), passage.unpooled);
}

std::size_t PoolingJob::end_of(const Passage& passage) const {
  return causal_ ? pooled_range(passage).end : passage.tokens.size();
}

std::optional<Piece> PoolingJob::take(std::size_t room) {
  if (next_passage_ == passages_.size() || awaits_state_ || room == 0) return std::nullopt;
  const Passage& passage = passages_[next_passage_];
  const std::size_t stop = next_token_ < shared_tokens_ ? shared_tokens_ : end_of(passage);
  if (!causal_ && stop > room) return std::nullopt;

  const TokenRange tokens{next_token_, std::min(stop, next_token_ + room)};
  const TokenRange pooled = pooled_range(passage);
  Piece piece{.passage = &passage,
              .tokens = tokens,
              .wanted = {std::max(pooled.begin, tokens.begin), std::min(pooled.end, tokens.end)},
              .state = shared_ && !unfinished_ ? shared_.fork() : std::move(unfinished_)};
  awaits_state_ = tokens.end < end_of(passage);
  next_token_ = awaits_state_ ? tokens.end : shared_tokens_;
  next_passage_ += awaits_state_ ? 0 : 1;
  return piece;
}

void PoolingJob::give_back(Piece piece, model::HiddenStates states) {
  const std::size_t tokens = pooled_range(*piece.passage).size();
  std::vector<float>& pooled = pooled_[piece.passage - passages_.data()];
  if (pooling_ == Pooling::none) pooled.reserve(tokens * width_);
  for (std::size_t i = 0; i < piece.wanted.size(); ++i) {
    pool_state(pooling_, {states[i], width_}, pooled);
  }
  tokens_read_ += piece.tokens.size();
  if (piece.tokens.end < end_of(*piece.passage)) {
    (piece.tokens.end == shared_tokens_ ? shared_ : unfinished_) = std::move(piece.state);
    awaits_state_ = false;
  } else if (pooling_ == Pooling::mean) {
    for (float& sum : pooled) sum /= static_cast<float>(tokens);
  }
}

void PoolingJob::drop_states() {
  shared_ = {};
  unfinished_ = {};
}

}  // namespace engine
}  // namespace lockstep
