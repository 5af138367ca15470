#include "grammar/schema/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

namespace lockstep::grammar {
namespace {

/// A multiple is tracked by its remainder, and each remainder is a state.
constexpr std::uint32_t kMaxModulus = 100'000;

/// A double holds every number of so many bytes exactly enough to tell whether it is a multiple.
constexpr std::uint32_t kExactNumberBytes = 16;

struct Decimal {
  bool negative = false;
  std::string whole;
  std::string fraction;  // Ends in no zero.

  static Decimal parse(std::string_view text) {
    const bool minus = text.starts_with('-');
    text.remove_prefix(minus ? 1 : 0);
    const std::size_t point = std::min(text.find('.'), text.size());
    return {minus && text != "0", std::string(text.substr(0, point)),
            std::string(text.substr(std::min(point + 1, text.size())))};
  }

  static Decimal of(double value) {
    std::array<char, 400> text{};
    const auto end = std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed).ptr;
    return parse({text.data(), end});
  }

  static Decimal of(const NumberTest& test) {
    const bool integer = test.written.find_first_of(".eE") == std::string::npos;
    return integer ? parse(test.written) : of(test.value);
  }

  std::string text() const {
    return (negative ? "-" : "") + whole + (fraction.empty() ? "" : "." + fraction);
  }
};

class NumberWriter {
 public:
  explicit NumberWriter(Expressions& pool)
      : pool_(pool),
        digit_(pool.bytes(kDigitBytes)),
        digits_(pool.star(digit_)),
        positive_(pool.concat(range('1', '9'), digits_)),
        whole_(pool.either({pool.byte('0'), positive_})),
        fraction_(pool.optional(pool.literal(".", pool.concat(digit_, digits_)))) {}

  Expr any() {
    const Expr sign = pool_.optional(pool_.bytes(ByteSet::of("+-")));
    const Expr exponent = pool_.sequence({pool_.bytes(ByteSet::of("eE")), sign, digit_, digits_});
    return pool_.sequence(
        {pool_.optional(pool_.byte('-')), whole_, fraction_, pool_.optional(exponent)});
  }

  Expr integers() { return pool_.either({whole_, pool_.literal("-", positive_)}); }

  Expr equal(const NumberTest& test) {
    return pool_.either({pool_.literal(test.written), pool_.literal(Decimal::of(test).text())});
  }

  /// From `bound` on, upwards or downwards.
  Expr from(const Decimal& bound, bool upwards) {
    const Expr size = magnitudes(bound, upwards != bound.negative);
    const Expr same_sign = bound.negative ? pool_.literal("-", size) : size;
    const Expr any_size = pool_.concat(whole_, fraction_);
    const Expr other_sign = bound.negative ? any_size : pool_.literal("-", any_size);
    return pool_.both({decimals(), upwards == bound.negative ? pool_.either({same_sign, other_sign})
                                                             : same_sign});
  }

  /// Past `bound`, by enough that rounding to a double does not land on it.
  Expr past(double bound, bool upwards) {
    constexpr double kTiny = 1e-30;  // The double next to zero has over 300 digits.
    const double direction = (upwards ? 1 : -1) * std::numeric_limits<double>::infinity();
    const double next = bound == 0 ? (upwards ? kTiny : -kTiny) : std::nextafter(bound, direction);
    return std::isinf(next) ? kNothing : from(Decimal::of(next), upwards);
  }

  Expr multiples(const Decimal& divisor, bool negate) {
    const std::string digits = divisor.whole + divisor.fraction;
    std::uint32_t modulus = kUnbounded;
    std::from_chars(digits.data(), digits.data() + digits.size(), modulus);
    if (modulus > kMaxModulus) {
      refuse_keyword("multipleOf", fmt::format("its digits make more than {}", kMaxModulus));
    }
    const Expr exact = pool_.multiple(
        {.modulus = modulus, .places = static_cast<std::uint32_t>(divisor.fraction.size())});
    const Expr brief = pool_.repeat(pool_.bytes(~ByteSet{}), 1, kExactNumberBytes);
    return pool_.both({pool_.either({integers(), pool_.both({decimals(), brief})}),
                       negate ? pool_.complement(exact) : exact});
  }

 private:
  Expr range(char first, char last) { return pool_.bytes(ByteSet::range(first, last)); }

  /// Numbers without an exponent, but for negative zero.
  Expr decimals() {
    const Expr small = pool_.literal("0.", pool_.concat(pool_.star(pool_.byte('0')), positive_));
    const Expr above_zero = pool_.either({small, pool_.concat(positive_, fraction_)});
    return pool_.either({pool_.concat(whole_, fraction_), pool_.literal("-", above_zero)});
  }

  /// Digit by digit from the end: either this digit decides, or it is equal and the rest does.
  /// Malformed numbers are left for decimals() to remove.
  Expr magnitudes(const Decimal& bound, bool larger) {
    const auto compare = [&](char digit, Expr if_equal, Expr if_decided) {
      const Expr deciding = larger ? range(digit + 1, '9') : range('0', digit - 1);
      return pool_.either(
          {pool_.concat(pool_.byte(digit), if_equal), pool_.concat(deciding, if_decided)});
    };
    Expr rest = larger ? digits_ : pool_.star(pool_.byte('0'));
    for (auto digit = bound.fraction.rbegin(); digit != bound.fraction.rend(); ++digit) {
      rest = pool_.either({compare(*digit, rest, digits_), larger ? kNothing : kEmpty});
    }
    rest = pool_.either({pool_.literal(".", rest), pool_.nullable(rest) ? kEmpty : kNothing});
    std::uint32_t size = 0;
    for (auto digit = bound.whole.rbegin(); digit != bound.whole.rend(); ++digit, ++size) {
      rest = compare(*digit, rest, pool_.concat(pool_.repeat(digit_, size, size), fraction_));
    }
    const Expr other_size =
        larger ? pool_.repeat(digit_, size + 1, kUnbounded) : pool_.repeat(digit_, 1, size - 1);
    return pool_.either({rest, pool_.concat(other_size, fraction_)});
  }

  Expressions& pool_;
  Expr digit_, digits_, positive_, whole_, fraction_;
};

}  // namespace

Expr any_number(Expressions& pool) { return NumberWriter(pool).any(); }

Expr tested_numbers(Expressions& pool, const NumberTest& test, bool negate) {
  using Kind = NumberTest::Kind;
  NumberWriter writer(pool);
  switch (test.kind) {
    case Kind::integer:
      return negate ? writer.multiples(Decimal::of(1.0), true) : writer.integers();
    case Kind::multiple: return writer.multiples(Decimal::of(test), negate);
    case Kind::equal:
      return negate ? pool.either({writer.past(test.value, false), writer.past(test.value, true)})
                    : writer.equal(test);
    default: break;
  }
  const bool upwards = (test.kind == Kind::at_least || test.kind == Kind::above) != negate;
  const bool exclusive = (test.kind == Kind::above || test.kind == Kind::below) != negate;
  return exclusive ? writer.past(test.value, upwards) : writer.from(Decimal::of(test), upwards);
}

}  // namespace lockstep::grammar
