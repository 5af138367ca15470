#include "drafting/history/text_index.h"

#include <bit>
#include <utility>

namespace lockstep::drafting {
namespace {

constexpr std::size_t kFewestBuckets = 2048;

}  // namespace

std::size_t TextIndex::Chain::bucket(std::span<const Token> text) const {
  return hash_tokens(tail(text, order)) & (newest.size() - 1);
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
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  if (tokens_.size() >= chains_.front().newest.size()) return rebuild();
  for (int position = old_size + 1; position <= size(); ++position) link(position);
}

void TextIndex::truncate(int size) {
  for (; this->size() > size; tokens_.pop_back()) {
    for (Chain& chain : chains_) chain.newest[chain.bucket(tokens_)] = chain.older[tokens_.size()];
  }
}

void TextIndex::drop_oldest(int count) {
  tokens_.erase(tokens_.begin(), tokens_.begin() + count);
  rebuild();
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
    chain.older[position] =
        std::exchange(chain.newest[chain.bucket(tokens().first(position))], position);
  }
}

void TextIndex::rebuild() {
  const std::size_t buckets = std::max(kFewestBuckets, std::bit_ceil(tokens_.size() + 1));
  tokens_.reserve(buckets);
  for (Chain& chain : chains_) {
    chain.newest.assign(buckets, 0);
    chain.older.resize(buckets);
  }
  for (int position = 1; position <= size(); ++position) link(position);
}

}  // namespace lockstep::drafting
