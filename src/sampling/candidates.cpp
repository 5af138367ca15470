#include "sampling/candidates.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/elementary.h"
#include "kernels/logits.h"

namespace lockstep::sampling {

float saturate(double logit) {
  return static_cast<float>(std::clamp<double>(logit, kLowestLogit, -kLowestLogit));
}

void Candidates::reset(std::span<const float> row) {
  if (row.size() > owned_.size()) {
    owned_.resize(row.size());
    weights_.resize(row.size());
    tokens_.resize(row.size());
    slots_.resize(row.size());
    ranks_.resize(row.size());
    spare_ranks_.resize(row.size());
  }
  logits_ = row;
  every_token_ = true;
  max_.reset();
  total_.reset();
  has_weights_ = false;
}

void Candidates::own_logits() {
  if (logits_.data() == owned_.data()) return;
  std::copy(logits_.begin(), logits_.end(), owned_.begin());
  logits_ = {owned_.data(), logits_.size()};
}

std::span<float> Candidates::edit_logits() {
  own_logits();
  max_.reset();
  total_.reset();
  has_weights_ = false;
  return {owned_.data(), logits_.size()};
}

std::optional<std::size_t> Candidates::slot_of(Token token) const {
  auto slot = static_cast<std::size_t>(token);
  if (!every_token_) {
    slot =
        std::lower_bound(tokens_.data(), tokens_.data() + logits_.size(), token) - tokens_.data();
  }
  if (slot >= logits_.size() || this->token(slot) != token || logits_[slot] == kRemoved) {
    return std::nullopt;
  }
  return slot;
}

void Candidates::add(Token token, double bias) {
  if (const auto slot = slot_of(token)) {
    float& logit = edit_logits()[*slot];
    logit = bias == kRemoved ? kRemoved : saturate(logit + bias);
  }
}

std::size_t Candidates::count() { return at_least(kLowestLogit).size(); }

float Candidates::max() {
  if (!max_) {
    const float highest = kernels::max_value(logits_);
    if (highest == kRemoved) {
      fail(ErrorKind::invalid_argument,
           "no token is allowed here: the constraint and the biases forbid them all");
    }
    if (!std::isfinite(highest)) {
      fail(ErrorKind::invalid_argument, "a logit is {}", std::isnan(highest) ? "NaN" : "infinite");
    }
    max_ = highest;
  }
  return *max_;
}

std::span<const float> Candidates::weights() {
  if (!has_weights_) total_ = kernels::exp_sum(logits_, max(), weights_.data());
  has_weights_ = true;
  return {weights_.data(), logits_.size()};
}

double Candidates::total() {
  if (!total_) total_ = kernels::exp_sum(logits_, max(), nullptr);
  return *total_;
}

double Candidates::log_total() { return max() + exact::log(total()); }

std::span<std::int32_t> Candidates::at_least(double logit) {
  return {slots_.data(), kernels::indexes_at_least(logits_, saturate(logit), slots_.data())};
}

Rank Candidates::find_best(std::size_t count, std::span<std::int32_t>& found) {
  for (std::size_t aim = std::min(count, logits_.size());; aim = aim * 4 + logits_.size() / 256) {
    const float threshold = count == 1 ? max() : estimate_threshold(logits_, aim);
    found = at_least(threshold);
    if (found.size() >= count || threshold <= kLowestLogit) break;
  }
  if (found.size() <= count) return std::numeric_limits<Rank>::max();
  for (std::size_t i = 0; i < found.size(); ++i) ranks_[i] = make_rank(logits_[found[i]], found[i]);
  std::nth_element(ranks_.data(), ranks_.data() + count - 1, ranks_.data() + found.size());
  return ranks_[count - 1];
}

std::span<Rank> Candidates::best(std::size_t count) {
  if (count == 0) return {};
  std::span<std::int32_t> found;
  const Rank worst = find_best(count, found);
  std::size_t kept = 0;
  for (const std::int32_t slot : found) {
    ranks_[kept] = make_rank(logits_[slot], slot);
    kept += ranks_[kept] <= worst ? 1 : 0;
  }
  return {ranks_.data(), kept};
}

std::span<Rank> Candidates::ranked(std::size_t count) {
  const std::span<Rank> ranks = best(count);
  sort_ranks(ranks, spare_ranks_);
  return ranks;
}

void Candidates::keep(std::span<const std::int32_t> slots) {
  if (slots.size() == logits_.size()) return;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    tokens_[i] = token(slots[i]);
    owned_[i] = logits_[slots[i]];
  }
  logits_ = {owned_.data(), slots.size()};
  every_token_ = false;
  edit_logits();
}

void Candidates::keep_best(std::size_t count) {
  if (count >= logits_.size()) return;
  const std::span<const Rank> ranks = best(count);
  std::transform(ranks.begin(), ranks.end(), slots_.begin(), rank_slot);
  keep({slots_.data(), ranks.size()});
}

}  // namespace lockstep::sampling
