#pragma once

#include <functional>
#include <vector>

#include "grammar/lexer/automaton.h"
#include "grammar/schema/evaluator.h"

namespace lockstep::grammar {

/// The scalars that a term allows, and whether it may allow arrays and objects.
struct Scalars {
  TypeMask types = 0;       ///< Its bits for numbers and strings mean nothing.
  Expr numbers = kNothing;  ///< kAnything if all are allowed.
  Expr strings = kNothing;  ///< Likewise. Their spellings, without the quotes.
};

/// Numbers and strings are regular languages, so every combination of keywords on them is exact.
class ScalarDomain {
 public:
  using Value = Scalars;

  ScalarDomain(Speller& speller, Automaton& automaton)
      : speller_(speller), pool_(speller.expressions()), automaton_(automaton) {}

  static Scalars everything() { return {kEveryType, kAnything, kAnything}; }
  Scalars leaf(const Clause& clause, bool negate);
  Scalars meet(const Scalars& left, const Scalars& right);
  Scalars join(const std::vector<Scalars>& options);
  Scalars without(const Scalars& value, const Scalars& other,
                  const std::function<const Scalars&()>& outside);

  bool is_empty(const Scalars& value);
  bool has_string(const Scalars& value, std::string_view text);

 private:
  Expr intersect(Expr left, Expr right);
  Expr listed_strings(const StringIn& list, bool negate);
  Expr sized_strings(const StringLength& length, bool negate);
  Expr matching_strings(const StringPattern& pattern, bool negate);

  Speller& speller_;
  Expressions& pool_;
  Automaton& automaton_;
};

using ScalarEvaluator = Evaluator<ScalarDomain>;

}  // namespace lockstep::grammar
