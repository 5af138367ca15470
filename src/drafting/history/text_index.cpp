#include "drafting/history/text_index.h"

#include <bit>
#include <utility>

namespace lockstep::drafting {
namespace {

constexpr std::size_t kFewestBuckets = 2048;

/// A cursor waits through an edit for as many tokens as it had copied, up to this.
constexpr int kLongestEdit = 64;
/// A match near the cursor counts as this much longer.
constexpr int kNearBonus = 3;

}  // namespace

std::size_t TextIndex::Chain::bucket(std::span<const Token> text) const {
  return hash_tokens(tail(text, order)) & (newest.size() - 1);
}

TextIndex::TextIndex(std::shared_ptr<const TextIndex> base)
    : base_(std::move(base)), base_size_(base_->size()) {
  tokens_.reserve(base_size_ + kFewestBuckets);
  tokens_.assign(base_->tokens_.begin(), base_->tokens_.end());
}

std::size_t TextIndex::bytes() const {
  std::size_t total = sizeof(*this) + tokens_.capacity() * sizeof(Token);
  for (const Chain& chain : chains_) {
    total += (chain.newest.capacity() + chain.older.capacity()) * sizeof(std::int32_t);
  }
  return total;
}

void TextIndex::append(std::span<const Token> tokens) {
  const int old_size = size();
  if (old_size - base_size_ + tokens.size() >= chains_.front().newest.size())
    rebuild(tokens.size());
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (int position = old_size + 1; position <= size(); ++position) link(position);
}

void TextIndex::truncate(int size) {
  if (size < base_size_) {
    tokens_.resize(size);
    return rebuild_without_base();
  }
  for (; this->size() > size; tokens_.pop_back()) {
    for (Chain& chain : chains_) {
      chain.newest[chain.bucket(tokens_)] = chain.older[this->size() - base_size_];
    }
  }
}

void TextIndex::drop_oldest(int count) {
  tokens_.erase(tokens_.begin(), tokens_.begin() + count);
  rebuild_without_base();
}

int TextIndex::match_length(int position, std::span<const Token> query) const {
  const int limit = std::min({position, static_cast<int>(query.size()), kLongestMatch});
  int length = 0;
  while (length < limit && tokens_[position - 1 - length] == query[query.size() - 1 - length]) {
    ++length;
  }
  return length;
}

void TextIndex::link(int position) {
  for (Chain& chain : chains_) {
    chain.older[position - base_size_] =
        std::exchange(chain.newest[chain.bucket(tokens().first(position))], position);
  }
}

void TextIndex::rebuild(std::size_t more) {
  const std::size_t buckets =
      std::max(kFewestBuckets, std::bit_ceil(size() - base_size_ + more + 1));
  // All the allocations come first, so that a failed one leaves the chains as they were.
  tokens_.reserve(base_size_ + buckets);
  for (Chain& chain : chains_) {
    chain.newest.reserve(buckets);
    chain.older.reserve(buckets);
  }
  for (Chain& chain : chains_) {
    chain.newest.assign(buckets, 0);
    chain.older.resize(buckets);
  }
  for (int position = base_size_ + 1; position <= size(); ++position) link(position);
}

void TextIndex::rebuild_without_base() {
  base_.reset();
  base_size_ = 0;
  rebuild(0);
}

void Cursor::follow(const TextIndex& text, std::span<const Token> output) {
  if (run > 0 && misses == 0 && position < text.size() &&
      text.tokens()[position] == output.back()) {
    ++position;
    ++run;
    return;
  }
  if (++misses > std::min(run, kLongestEdit)) run = 0;

  // One token in common is chance, and a waiting cursor leaves its place only for a long match.
  int best_score = run > 0 ? 1 + kNearBonus : 1;
  Match best;
  const auto consider = [&](const Match& match) {
    const int score = match.length + (near(match.position) ? kNearBonus : 0);
    if (score <= best_score) return;
    best_score = score;
    best = match;
  };
  for (int place = position; near(place) && place < text.size(); ++place) {
    consider({place, text.match_length(place, output)});
  }
  text.for_each_match(output, consider);
  if (best.length == 0) return;
  *this = {.position = best.position, .run = best.length + (near(best.position) ? run / 2 : 0)};
}

}  // namespace lockstep::drafting
