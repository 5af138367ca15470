// The strings, numbers, booleans and null that a schema allows.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "grammar/lexer/automaton.h"
#include "grammar/schema/evaluator.h"
#include "grammar/schema/numbers.h"

namespace lockstep::grammar {

/// The scalars that a term allows, and whether it may allow arrays and objects.
struct Scalars {
  TypeMask types = 0;       ///< Its bits for numbers and strings are unused.
  Expr numbers = kNothing;  ///< kAnything if all are allowed.
  Expr strings = kNothing;  ///< Likewise. Their spellings, without the quotes.
  Digits needed;            ///< The digits that the schema's own bounds and constants need.
  unsigned formats = 0;     ///< A bit for each of kFormatsWithNumbers that `strings` was made from.
};

/// Numbers and strings are regular languages, so every combination of keywords on them is exact.
class ScalarDomain {
 public:
  using Value = Scalars;

  /// tested_numbers() describes `exponents`.
  ScalarDomain(Speller& speller, Automaton& automaton, bool exponents)
      : speller_(speller),
        pool_(speller.expressions()),
        automaton_(automaton),
        exponents_(exponents) {}

  static Scalars everything() { return {kEveryType, kAnything, kAnything}; }
  Scalars leaf(const Clause& clause, bool negate);
  Scalars meet(const Scalars& left, const Scalars& right);
  Scalars join(const std::vector<Scalars>& options);
  Scalars without(const Scalars& value, const Scalars& other,
                  const std::function<const Scalars&()>& outside);

  std::vector<Profile> profiles(const Scalars& value);

  /// Whether it has no scalar. It may still allow arrays and objects.
  bool is_exhausted(const Scalars& value);
  bool is_empty(const Scalars& value);

  /// Null unless the value is one of a few scalars. The result never moves.
  const Labels* labels(const Scalars& value);

  bool has_string(const Scalars& value, std::string_view text);

  /// The strings of `value`, less the times and durations with a number of more than `max_digits`
  /// digits. The limit is raised if that would leave none.
  Expr short_strings(const Scalars& value, std::uint32_t max_digits);

 private:
  Expr format_strings(std::size_t format, std::uint32_t max_digits);
  std::optional<Labels> list_labels(const Scalars& value);
  Expr intersect(Expr left, Expr right);
  Expr listed_strings(const StringIn& list, bool negate);
  Expr sized_strings(const StringLength& length, bool negate);
  Expr matching_strings(const StringPattern& pattern, bool negate);

  Speller& speller_;
  Expressions& pool_;
  Automaton& automaton_;
  bool exponents_;
  std::map<std::tuple<TypeMask, Expr, Expr>, std::optional<Labels>> labels_;
  std::map<std::pair<std::size_t, std::uint32_t>, Expr> format_strings_;
};

using ScalarEvaluator = Evaluator<ScalarDomain>;

}  // namespace lockstep::grammar
