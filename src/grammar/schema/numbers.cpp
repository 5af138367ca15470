#include "grammar/schema/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

namespace lockstep::grammar {
namespace {

/// A multiple is tracked by its remainder, and each remainder is a state.
constexpr std::uint32_t kMaxModulus = 100'000;

/// A double holds every number of so many bytes exactly enough to tell whether it is a multiple.
constexpr std::uint32_t kExactNumberBytes = 16;

/// A mantissa of order k is at least 10^(k - 1) and below 10^k. A number with a condition takes an
/// exponent only after a mantissa of one of these two orders. After any mantissa, a model that
/// wanted to write 7 under a maximum of 5 would be led to 7e-9.
constexpr int kLargeOrder = 20;
constexpr int kSmallOrder = -3;  // This leaves 17 of 20 places, which any double fits.

/// The orders of the largest double and of the smallest above zero.
constexpr int kHighestOrder = 309;
constexpr int kLowestOrder = -323;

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
    char* const limit = text.data() + text.size();
    char* const end = std::to_chars(text.data(), limit, value, std::chars_format::fixed).ptr;
    return parse({text.data(), end});
  }

  static Decimal of(const NumberTest& test) {
    const bool integer = test.written.find_first_of(".eE") == std::string::npos;
    return integer ? parse(test.written) : of(test.value);
  }

  static Decimal largest() { return of(std::numeric_limits<double>::max()); }

  bool is_zero() const { return whole == "0" && fraction.empty(); }

  /// It must not be zero.
  int order() const {
    return whole != "0" ? static_cast<int>(whole.size())
                        : -static_cast<int>(fraction.find_first_not_of('0'));
  }

  /// Its size, with the point moved so as to give this order.
  Decimal mantissa(int new_order) const {
    std::string digits = whole + fraction;
    digits.erase(0, digits.find_first_not_of('0'));
    digits.erase(digits.find_last_not_of('0') + 1);
    if (new_order <= 0) return {false, "0", std::string(-new_order, '0') + digits};
    digits.resize(std::max<std::size_t>(digits.size(), new_order), '0');
    return {false, digits.substr(0, new_order), digits.substr(new_order)};
  }

  std::string text() const {
    return (negative ? "-" : "") + whole + (fraction.empty() ? "" : "." + fraction);
  }
};

class NumberWriter {
 public:
  explicit NumberWriter(Expressions& pool, bool exponents = false)
      : pool_(pool),
        exponents_(exponents),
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

  Expr short_integers(Digits most) {
    const Expr size = pool_.concat(range('1', '9'), pool_.repeat(digit_, 0, most.whole - 1));
    return pool_.either({pool_.byte('0'), size, pool_.literal("-", size)});
  }

  /// Numbers with these digits at most, and an exponent or none.
  Expr short_numbers(Digits most) {
    const Expr exponent = pool_.optional(exponents(kLowestOrder - 1, kHighestOrder - 1));
    return pool_.concat(short_mantissas(most), exponent);
  }

  /// The same, but for those that would overflow a double.
  Expr short_finite_numbers(Digits most) {
    const int safe = kHighestOrder - 1 - static_cast<int>(std::min(most.whole, 200U));
    const Expr usual =
        pool_.concat(short_mantissas(most), pool_.optional(exponents(kLowestOrder - 1, safe)));
    const Expr huge = scaled(1, {safe + 1, kHighestOrder - 1}, Decimal::largest(), false);
    return pool_.either({usual, pool_.both({pool_.concat(minus(), huge), short_numbers(most)})});
  }

  Expr equal(const NumberTest& test) {
    return pool_.either({pool_.literal(test.written), pool_.literal(Decimal::of(test).text())});
  }

  /// From `bound` on, upwards or downwards.
  Expr from(const Decimal& bound, bool upwards) {
    const Expr size = magnitudes(bound, upwards != bound.negative);
    const Expr same_sign = bound.negative ? pool_.literal("-", size) : size;
    const Expr any_size = pool_.concat(whole_, fraction_);
    const Expr other_sign = bound.negative ? any_size : pool_.literal("-", any_size);
    const Expr plain =
        pool_.both({decimals(),
                    upwards == bound.negative ? pool_.either({same_sign, other_sign}) : same_sign});
    return exponents_ ? pool_.either({plain, extremes_from(bound, upwards)}) : plain;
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

  Expr minus() { return pool_.optional(pool_.byte('-')); }

  Expr short_mantissas(Digits most) {
    const Expr rest = pool_.repeat(digit_, 0, most.whole - 1);
    return pool_.sequence(
        {minus(), pool_.either({pool_.byte('0'), pool_.concat(range('1', '9'), rest)}),
         pool_.optional(pool_.literal(".", pool_.repeat(digit_, 1, most.fraction)))});
  }

  /// From `low` to `high`, which are not negative. One digit may follow a zero, as printf has it.
  Expr naturals(int low, int high) {
    std::vector<Expr> options;
    for (int first = low; first <= high; first += 10 - first % 10) {
      const int tens = first / 10;
      const Expr units = range(static_cast<char>('0' + first % 10),
                               static_cast<char>('0' + std::min(9, high - 10 * tens)));
      options.push_back(pool_.literal(std::to_string(tens), units));
      if (tens == 0) options.push_back(units);
    }
    return pool_.either(options);
  }

  /// The exponents from `low` to `high`, with their letter.
  Expr exponents(int low, int high) {
    const Expr below = pool_.literal("-", naturals(std::max(-high, 1), -low));
    const Expr above =
        pool_.concat(pool_.optional(pool_.byte('+')), naturals(std::max(low, 0), high));
    return pool_.concat(pool_.bytes(ByteSet::of("eE")), pool_.either({below, above}));
  }

  /// Mantissas of one order with an exponent within `limits`, whose size is at least, or at most,
  /// that of `bound`.
  Expr scaled(int order, std::pair<int, int> limits, const Decimal& bound, bool larger) {
    const auto [low, high] = limits;
    const auto rest = static_cast<std::uint32_t>(std::max(order - 1, 0));
    const Expr mantissas =
        order > 0 ? pool_.sequence({range('1', '9'), pool_.repeat(digit_, rest, rest), fraction_})
                  : pool_.literal("0." + std::string(-order, '0'), positive_);
    const int level = bound.is_zero() ? low - 1 : bound.order() - order;  // The bound's exponent.
    const Expr beyond = pool_.concat(mantissas, larger ? exponents(std::max(low, level + 1), high)
                                                       : exponents(low, std::min(high, level - 1)));
    if (level < low || level > high) return beyond;
    const Expr close = pool_.both({mantissas, magnitudes(bound.mantissa(order), larger)});
    return pool_.either({beyond, pool_.concat(close, exponents(level, level))});
  }

  /// The numbers from `bound` on that are too large or too small to write without an exponent.
  Expr extremes_from(const Decimal& bound, bool upwards) {
    const auto sizes = [&](const Decimal& limit, bool larger) {
      const std::pair large{1, kHighestOrder - kLargeOrder};
      const Expr finite = scaled(kLargeOrder, large, Decimal::largest(), false);
      return pool_.either({scaled(kSmallOrder, {kLowestOrder - kSmallOrder, -1}, limit, larger),
                           pool_.both({finite, scaled(kLargeOrder, large, limit, larger)})});
    };
    const Expr same_sign = sizes(bound, upwards != bound.negative);
    const Expr other_sign = upwards == bound.negative ? sizes(Decimal::of(0.0), true) : kNothing;
    return pool_.either({bound.negative ? other_sign : same_sign,
                         pool_.literal("-", bound.negative ? same_sign : other_sign)});
  }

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
  bool exponents_;
  Expr digit_, digits_, positive_, whole_, fraction_;
};

/// Whether a comparison allows the numbers above its bound.
bool allows_above(NumberTest::Kind kind, bool negate) {
  return (kind == NumberTest::Kind::at_least || kind == NumberTest::Kind::above) != negate;
}

}  // namespace

Expr any_number(Expressions& pool) { return NumberWriter(pool).any(); }

Expr short_numbers(Expressions& pool, Automaton& automaton, Expr numbers, Digits most) {
  NumberWriter writer(pool);
  if (numbers == kAnything) return writer.short_finite_numbers(most);
  if (numbers == writer.integers()) return writer.short_integers(most);
  if (pool[numbers].finite || !automaton.alive(numbers)) return numbers;
  for (;; most = {2 * most.whole, 2 * most.fraction}) {
    const Expr bounded = pool.both({numbers, writer.short_numbers(most)});
    if (automaton.alive(bounded)) return bounded;
  }
}

Digits needed_digits(const NumberTest& test, bool negate) {
  using Kind = NumberTest::Kind;
  if (test.kind == Kind::integer) return {};
  const Decimal bound = Decimal::of(test);
  const Digits own{static_cast<std::uint32_t>(bound.whole.size()),
                   static_cast<std::uint32_t>(bound.fraction.size())};
  if (test.kind == Kind::equal || test.kind == Kind::multiple) return negate ? Digits{} : own;
  // A bound that only keeps numbers small, such as a maximum of 1e308, asks for no digits.
  const bool outwards = allows_above(test.kind, negate) != bound.negative;
  return {outwards ? own.whole + 1 : 0, own.fraction + 1};
}

Expr tested_numbers(Expressions& pool, const NumberTest& test, bool negate, bool exponents) {
  using Kind = NumberTest::Kind;
  NumberWriter writer(pool, exponents);
  switch (test.kind) {
    case Kind::integer:
      return negate ? writer.multiples(Decimal::of(1.0), true) : writer.integers();
    case Kind::multiple: return writer.multiples(Decimal::of(test), negate);
    case Kind::equal:
      return negate ? pool.either({writer.past(test.value, false), writer.past(test.value, true)})
                    : writer.equal(test);
    default: break;
  }
  const bool upwards = allows_above(test.kind, negate);
  const bool exclusive = (test.kind == Kind::above || test.kind == Kind::below) != negate;
  return exclusive ? writer.past(test.value, upwards) : writer.from(Decimal::of(test), upwards);
}

}  // namespace lockstep::grammar
