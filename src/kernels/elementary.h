// Elementary functions built from IEEE additions, multiplications and divisions alone, so that
// they give the same bits everywhere, which libm does not. Each is within about 1e-13 of the
// true value. std::sqrt, floor, rint, ldexp, frexp and fma are exact and need no substitute.
#pragma once

namespace lockstep::exact {

inline constexpr double kPi = 3.141592653589793;
inline constexpr double kLn2 = 0.6931471805599453;

double exp(double x);
double log(double x);
/// For `base >= 0`.
double pow(double base, double exponent);
double tanh(double x);
/// For `|x| < 2^27`, which covers a rotary angle at any position.
double sin(double x);
double cos(double x);

}  // namespace lockstep::exact
