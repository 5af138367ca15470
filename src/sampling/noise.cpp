#include "sampling/noise.h"

#include <bit>

#include "kernels/elementary.h"
#include "sampling/candidates.h"

namespace lockstep::sampling {
namespace {

// The middle of one of 2^52 equal parts of the unit interval.
double unit_interval(std::uint64_t bits) {
  return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
}

double gumbel_of(std::uint64_t bits) { return -exact::log(-exact::log(unit_interval(bits))); }

// With n leading ones in its bits, 1 - u > 2^-(n + 1), and -ln u > 1 - u.
double gumbel_bound(std::uint64_t bits) { return (std::countl_one(bits) + 1) * exact::kLn2; }

// Gumbel noise from 52 bits lies between -3.61 and 36.74.
constexpr double kGumbelSpan = 41;

}  // namespace

std::uint64_t Noise::key(Stream stream) const {
  const std::uint64_t request = combine(combine(0, seed_), choice_);
  return combine(combine(request, static_cast<std::int64_t>(stream)),
                 static_cast<std::int64_t>(prefix_));
}

double Noise::uniform(Stream stream, Token token) const {
  return unit_interval(combine(key(stream), token));
}

double Noise::gumbel(Token token) const { return gumbel_of(combine(key(Stream::draw), token)); }

std::size_t Noise::draw(Candidates& candidates) const {
  const double highest = candidates.max();
  const std::span<const std::int32_t> slots = candidates.at_least(highest - kGumbelSpan);
  if (slots.size() == 1) return slots[0];
  const std::span<const float> logits = candidates.logits();
  const std::uint64_t position = key(Stream::draw);
  std::size_t winner = 0;
  double best = -kGumbelSpan;
  for (const std::int32_t slot : slots) {
    // Relative to the highest, so that huge logits do not swallow the noise.
    const double logit = logits[slot] - highest;
    const std::uint64_t bits = combine(position, candidates.token(slot));
    // The two logarithms cost far more than the rest, and few tokens need them.
    if (logit + gumbel_bound(bits) < best) continue;
    if (const double score = logit + gumbel_of(bits); score > best) {
      best = score;
      winner = slot;
    }
  }
  return winner;
}

}  // namespace lockstep::sampling
