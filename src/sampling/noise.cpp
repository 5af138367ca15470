#include "sampling/noise.h"

#include <algorithm>
#include <array>

#include "kernels/elementary.h"
#include "sampling/candidates.h"

namespace lockstep::sampling {
namespace {

// The middle of one of 2^52 equal parts of the unit interval.
double unit_interval(std::uint64_t bits) {
  return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
}

double gumbel_of(std::uint64_t bits) { return -exact::log(-exact::log(unit_interval(bits))); }

// Gumbel noise from 52 bits lies between this and 36.74.
constexpr double kLeastGumbel = -3.61;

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
  // Scores are relative to the highest logit, so that huge logits do not swallow the noise.
  const float highest = candidates.max();
  const std::span<const float> logits = candidates.logits();
  const std::span<const Token> tokens = candidates.listed_tokens();
  const std::uint64_t position = key(Stream::draw);
  std::size_t winner = 0;
  double best = kLeastGumbel;
  // The two logarithms cost far more than the hash, so a cheap bound first rules out the tokens
  // that cannot beat the best of the earlier runs.
  std::array<std::int32_t, 256> found{};
  for (std::size_t start = 0; start < logits.size(); start += found.size()) {
    const std::size_t count = kernels::contenders(
        logits.subspan(start, std::min(found.size(), logits.size() - start)),
        tokens.empty() ? nullptr : &tokens[start], static_cast<Token>(start), position, highest,
        static_cast<float>(best), found.data(), candidates.isa());
    for (const std::int32_t index : std::span(found).first(count)) {
      const std::size_t slot = start + index;
      const double noise = gumbel_of(combine(position, candidates.token(slot)));
      if (const double score = double{logits[slot]} - highest + noise; score > best) {
        best = score;
        winner = slot;
      }
    }
  }
  return winner;
}

}  // namespace lockstep::sampling
