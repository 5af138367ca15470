#include "sampling/candidates.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/elementary.h"

namespace lockstep::sampling {

float saturate(double logit) {
  return static_cast<float>(std::clamp<double>(logit, kLowestLogit, -kLowestLogit));
}

void Candidates::reset(std::span<const float> row) {
  if (row.size() > owned_.size()) {
    weights_.resize(row.size());
    tokens_.resize(row.size());
    slots_.resize(row.size());
    ranks_.resize(row.size());
    spare_ranks_.resize(row.size());
    // This one is last, so that all are tried again after a failed allocation.
    owned_.resize(row.size());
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
    const float highest = kernels::max_value(logits_, isa());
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
  if (!has_weights_) total_ = kernels::exp_sum(logits_, max(), weights_.data(), isa());
  has_weights_ = true;
  return {weights_.data(), logits_.size()};
}

double Candidates::total() {
  if (!total_) total_ = kernels::exp_sum(logits_, max(), nullptr, isa());
  return *total_;
}

double Candidates::log_total() { return max() + exact::log(total()); }

std::span<std::int32_t> Candidates::within(float low, float high) {
  return {slots_.data(), kernels::indexes_within(logits_, low, high, slots_.data(), isa())};
}

std::span<std::int32_t> Candidates::at_least(double logit) {
  return within(saturate(logit), INFINITY);
}

std::span<Rank> Candidates::ranks_of(std::span<const std::int32_t> slots) {
  for (std::size_t i = 0; i < slots.size(); ++i) ranks_[i] = make_rank(logits_[slots[i]], slots[i]);
  return {ranks_.data(), slots.size()};
}

std::span<Rank> Candidates::sorted_ranks_of(std::span<const std::int32_t> slots) {
  const std::span<Rank> ranks = ranks_of(slots);
  sort_ranks(ranks, spare_ranks_);
  return ranks;
}

std::span<std::int32_t> Candidates::ranking_up_to(Rank last, std::span<std::int32_t> slots) const {
  std::size_t kept = 0;
  for (const std::int32_t slot : slots) {
    slots[kept] = slot;
    kept += make_rank(logits_[slot], slot) <= last ? 1 : 0;
  }
  return slots.first(kept);
}

std::span<std::int32_t> Candidates::best(std::size_t count) {
  if (count == 0) return {};
  std::span<std::int32_t> found;
  for (std::size_t aim = std::min(count, logits_.size());; aim = aim * 4 + logits_.size() / 256) {
    const float threshold = count == 1 ? max() : estimate_threshold(logits_, aim);
    found = at_least(threshold);
    if (found.size() >= count || threshold <= kLowestLogit) break;
  }
  if (found.size() <= count) return found;
  return ranking_up_to(nth_rank(ranks_of(found), count - 1), found);
}

std::span<Rank> Candidates::ranked(std::size_t count) { return sorted_ranks_of(best(count)); }

std::span<Rank> Candidates::ranked_within(float low, float high) {
  return sorted_ranks_of(within(low, high));
}

void Candidates::keep(std::span<const std::int32_t> slots) {
  if (slots.size() == logits_.size()) return;
  if (every_token_) {
    std::copy(slots.begin(), slots.end(), tokens_.begin());
  } else {
    for (std::size_t i = 0; i < slots.size(); ++i) tokens_[i] = tokens_[slots[i]];
  }
  for (std::size_t i = 0; i < slots.size(); ++i) owned_[i] = logits_[slots[i]];
  logits_ = {owned_.data(), slots.size()};
  every_token_ = false;
  edit_logits();
}

void Candidates::keep_best(std::size_t count) {
  if (count < logits_.size()) keep(best(count));
}

void Candidates::replace_with(Token token) {
  tokens_[0] = token;
  every_token_ = false;
  logits_ = {owned_.data(), 1};
  edit_logits()[0] = 0;
}

}  // namespace lockstep::sampling
