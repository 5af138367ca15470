#include "tokenizer/token_budget.h"

#include <utility>

namespace lockstep::tokenizer {

TokenBudget TokenBudget::refusing(std::size_t limit, Refuse refuse) {
  TokenBudget budget;
  budget.limit_ = limit;
  budget.refuse_ = std::move(refuse);
  return budget;
}

TokenBudget TokenBudget::truncating(std::size_t limit) {
  TokenBudget budget;
  budget.limit_ = limit;
  budget.truncates_ = true;
  return budget;
}

void TokenBudget::spend(std::size_t bytes, std::size_t tokens) {
  bytes_ += bytes;
  tokens_ += tokens;
  if (is_spent()) throw Spent();
  foresee(0, 0);
}

bool TokenBudget::may_refuse(std::size_t bytes) const {
  return refuse_ && bytes_ + bytes > kExactlyCountedBytes;
}

void TokenBudget::foresee(std::size_t bytes, std::size_t least_tokens) const {
  if (may_refuse(bytes) && tokens_ + least_tokens > 2 * limit_) refuse_(tokens_ + least_tokens);
}

}  // namespace lockstep::tokenizer
