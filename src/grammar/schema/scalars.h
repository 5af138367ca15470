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
  TypeMask types = 0;       ///< Its bits for numbers and strings mean nothing.
  Expr numbers = kNothing;  ///< kAnything if all are allowed.
  Expr strings = kNothing;  ///< Likewise. Their spellings, without the quotes.
  Digits needed;  ///< A limit on digits below these would shut out numbers that are asked for.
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
  bool is_spent(const Scalars& value);
  bool is_empty(const Scalars& value);

  /// Null unless the value is one of a few scalars. The result never moves.
  const Labels* labels(const Scalars& value);

  bool has_string(const Scalars& value, std::string_view text);

 private:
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
};

using ScalarEvaluator = Evaluator<ScalarDomain>;

}  // namespace lockstep::grammar
