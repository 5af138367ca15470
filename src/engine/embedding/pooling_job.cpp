#include "engine/embedding/pooling_job.h"

#include <algorithm>

namespace lockstep::engine {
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

void PoolingJob::give_back(Piece piece, cpu::HiddenStates states) {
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

}  // namespace lockstep::engine
