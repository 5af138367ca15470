// A schema as a Boolean formula. Each leaf is about one type of value and holds for all others.
// Texts are views of the schema's JSON, which must outlive the formula.
#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json_value.h"
#include "grammar/lexer/pattern.h"
#include "grammar/tables.h"

namespace lockstep::grammar {

/// A condition on a JSON value: twice the index of a clause, plus one if it is negated.
using Term = std::uint32_t;
constexpr Term kTrue = 0;
constexpr Term kFalse = 1;

constexpr Term negated(Term term) { return term ^ 1; }
constexpr bool is_negated(Term term) { return (term & 1) != 0; }

using TypeMask = std::uint8_t;
constexpr TypeMask kNullType = 1, kTrueType = 2, kFalseType = 4, kNumberType = 8, kStringType = 16,
                   kArrayType = 32, kObjectType = 64, kEveryType = 127;
constexpr TypeMask kWordTypes = kNullType | kTrueType | kFalseType;

struct AllOf {
  std::span<const Term> parts;
};

struct OneOf {
  std::vector<Term> options;
};

struct Reference {
  std::string_view uri;
  Term target = kTrue;
};

struct Types {
  TypeMask mask;
};

/// Stands for a keyword that is not enforced. A value of these types may meet it or fail it, so
/// both it and its negation let such a value through. That loosens a schema at any depth of `not`.
struct Unchecked {
  TypeMask mask;
};

struct StringIn {
  std::vector<std::string_view> texts;
};

struct StringLength {
  std::uint32_t min, max;
};

struct StringPattern {
  std::string_view pattern;
  Anchoring anchoring;
  std::string_view keyword;
  std::string_view format;  ///< Its name, if the keyword is `format`.
};

struct NumberTest {
  enum class Kind : std::uint8_t { integer, equal, at_least, above, at_most, below, multiple };
  Kind kind;
  double value = 0;
  std::string written;  ///< As JSON, which is exact also where `value` is not.
};

struct Property {
  std::string_view name;
  Term value = kTrue;
  bool required = false;
  bool declared = false;  ///< Listed under `properties`, which gives it its place in the order.
  bool stray = false;     ///< Here only so that the object fails another option of a `oneOf`.

  /// `stray` is left out, because it does not change which objects match.
  bool operator==(const Property& other) const {
    return name == other.name && value == other.value && required == other.required &&
           declared == other.declared;
  }
};

/// A condition on the keys of an object, and one on their values.
struct KeyRule {
  Term keys, value;
  bool operator==(const KeyRule&) const = default;
};

struct ObjectShape {
  static constexpr TypeMask kType = kObjectType;
  std::vector<Property> properties;
  std::vector<KeyRule> rules;      ///< For every matching key that is not among the properties.
  std::vector<KeyRule> witnesses;  ///< Some member, a property or not, must satisfy each.
  std::uint32_t min = 0, max = kUnbounded;
  bool operator==(const ObjectShape&) const = default;
};

struct ItemWitness {
  std::uint32_t from;  ///< The lowest index that counts.
  Term value;
  std::uint32_t min = 1, max = kUnbounded;  ///< How many items satisfy it.
  bool operator==(const ItemWitness&) const = default;
};

/// The schema that states a condition. It does not change which values match, so all are equal.
struct Origin {
  const Json* schema = nullptr;
  bool operator==(const Origin& /*other*/) const { return true; }
};

struct ArrayShape {
  static constexpr TypeMask kType = kArrayType;
  std::vector<Term> prefix;
  Term rest = kTrue;
  std::vector<ItemWitness> witnesses;
  std::uint32_t min = 0, max = kUnbounded;
  bool unique = false;
  Origin unique_origin;
  bool operator==(const ArrayShape&) const = default;

  Term item(std::size_t index) const { return index < prefix.size() ? prefix[index] : rest; }
};

using Clause = std::variant<AllOf, OneOf, Reference, Types, Unchecked, StringIn, StringLength,
                            StringPattern, NumberTest, ObjectShape, ArrayShape>;

class Formula {
 public:
  explicit Formula(Budget& budget);

  Term add(Clause clause);
  Term types(TypeMask mask);

  /// Equal lists give the same term, which is what makes the expansion of a recursive schema end.
  /// The order is kept, because it decides the order of properties.
  Term all(std::span<const Term> parts);
  Term all(Term first, Term second);
  Term any(std::vector<Term> options);

  /// The clause of `term`, whether or not that is negated. It never moves.
  Clause& clause(Term term) { return clauses_[term / 2]; }

  Budget& budget() { return budget_; }
  bool has_unchecked() const { return has_unchecked_; }

  /// The keywords in use that split a schema into cases, for error messages.
  std::set<std::string_view>& branching_keywords() { return branching_keywords_; }

 private:
  Budget& budget_;
  std::deque<Clause> clauses_;
  bool has_unchecked_ = false;
  std::array<Term, kEveryType + 1> type_terms_{};
  ListInterner<Term> lists_;
  std::vector<Term> list_terms_;
  std::vector<Term> flattened_;
  std::vector<std::uint32_t> places_;  // [clauses] Where in flattened_ each was last put.
  std::set<std::string_view> branching_keywords_;
};

/// The `unsupported` error for a keyword.
[[noreturn]] void refuse_keyword(std::string_view keyword, std::string_view reason);

}  // namespace lockstep::grammar
