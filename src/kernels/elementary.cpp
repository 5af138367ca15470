#include "kernels/elementary.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

namespace lockstep::exact {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// ln 2 in two parts; the first has enough trailing zeros to be multiplied by an exponent exactly.
constexpr double kLn2High = 0x1.62e42fee00000p-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

constexpr auto kInverseFactorial = [] {
  std::array<double, 18> table{1};
  for (std::size_t i = 1; i < table.size(); ++i) table[i] = table[i - 1] / static_cast<double>(i);
  return table;
}();

// The Taylor series of sin(x + quarters * pi / 2), after reduction to [-pi/4, pi/4].
double shifted_sine(double x, int quarters) {
  if (!(std::fabs(x) < 0x1p52)) return std::numeric_limits<double>::quiet_NaN();
  const double n = std::rint(x * (2 / kPi));
  // pi/2 in three parts, the first two of 25 bits.
  const double r = x - n * 0x1.921fb5p+0 - n * 0x1.110b46p-26 - n * 0x1.1a62633145c07p-54;
  const std::int64_t quadrant = static_cast<std::int64_t>(n) + quarters;
  const bool cosine = (quadrant & 1) != 0;
  double sum = 0;
  for (int k = cosine ? 16 : 17; k >= 0; k -= 2) sum = kInverseFactorial[k] - sum * (r * r);
  if (!cosine) sum *= r;
  return (quadrant & 2) != 0 ? -sum : sum;
}

}  // namespace

double exp(double x) {
  if (std::isnan(x)) return x;
  if (x > 710) return kInfinity;
  if (x < -746) return 0;
  const double n = std::rint(x * (1 / kLn2));
  const double r = x - n * kLn2High - n * kLn2Low;
  double sum = 0;
  for (int k = 13; k >= 0; --k) sum = kInverseFactorial[k] + sum * r;
  return std::ldexp(sum, static_cast<int>(n));
}

double log(double x) {
  if (x == 0) return -kInfinity;
  if (!(x > 0)) return std::numeric_limits<double>::quiet_NaN();
  if (x == kInfinity) return x;
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < 0.7071067811865476) {
    mantissa *= 2;
    --exponent;
  }
  // ln m = 2 atanh s, with |s| < 0.172.
  const double s = (mantissa - 1) / (mantissa + 1);
  static constexpr std::array kOdd = {1. / 19, 1. / 17, 1. / 15, 1. / 13, 1. / 11,
                                      1. / 9,  1. / 7,  1. / 5,  1. / 3,  1.};
  double sum = 0;
  for (const double coefficient : kOdd) sum = coefficient + sum * (s * s);
  return exponent * kLn2High + (2 * s * sum + exponent * kLn2Low);
}

double pow(double base, double exponent) {
  return exponent == 0 || base == 1 ? 1 : exp(exponent * log(base));
}

double tanh(double x) { return std::copysign(1 - 2 / (exp(2 * std::fabs(x)) + 1), x); }

double sin(double x) { return shifted_sine(x, 0); }

double cos(double x) { return shifted_sine(x, 1); }

}  // namespace lockstep::exact
