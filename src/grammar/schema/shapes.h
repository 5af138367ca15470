#pragma once

#include <optional>
#include <vector>

#include "grammar/schema/scalars.h"

namespace lockstep::grammar {

/// The most shapes that the conditions on one value may multiply into.
constexpr std::size_t kMaxShapes = 512;

/// Intersects and negates the shapes of objects and arrays. The conditions on their members stay
/// terms, to be looked into later, so a recursive schema is no special case.
class ShapeAlgebra {
 public:
  ShapeAlgebra(Formula& formula, ScalarEvaluator& scalars) : formula_(formula), scalars_(scalars) {}

  /// Nothing if it is plain that no value has both shapes.
  std::optional<ObjectShape> merge(const ObjectShape& left, const ObjectShape& right);
  std::optional<ArrayShape> merge(const ArrayShape& left, const ArrayShape& right);

  /// The ways to break a shape that a schema states.
  std::vector<ObjectShape> violations(const ObjectShape& shape);
  std::vector<ArrayShape> violations(const ArrayShape& shape);

  /// The same objects, as shapes whose witnesses are all members other than the properties.
  std::vector<ObjectShape> place_witnesses(const ObjectShape& shape);

  /// Splits the keys other than the properties into classes that have one condition each.
  std::vector<KeyRule> other_members(const ObjectShape& shape, KeyRule within);

  /// The members that a shape demands and that no schema has declared.
  static std::size_t oddness(const ObjectShape& shape);
  static std::size_t oddness(const ArrayShape& shape) { return shape.witnesses.size(); }

  /// Notes that the properties of `shape` serve only to fail another option of a oneOf.
  static void mark_strays(ObjectShape& shape);
  static void mark_strays(ArrayShape& /*shape*/) {}

  /// Its slots are the shape's properties, or the items of its prefix, in order.
  Profile profile(const ObjectShape& shape);
  Profile profile(const ArrayShape& shape);
  static void require(ObjectShape& shape, std::size_t slot);
  static void require(ArrayShape& shape, std::size_t slot);

  /// Equal shapes have equal hashes.
  static std::uint64_t hash(const ObjectShape& shape);
  static std::uint64_t hash(const ArrayShape& shape);

  /// Whether it is plain that no value satisfies the term.
  bool impossible(Term value) { return scalars_.domain().is_empty(scalars_(value)); }
  bool has_key(Term keys, std::string_view name);

  void check_count(std::size_t shapes, std::size_t allowance = 0);

 private:
  const Labels* labels(Term value) { return scalars_.domain().labels(scalars_(value)); }
  Term other_keys(const ObjectShape& shape);
  Term value_of_other(const ObjectShape& shape, std::string_view name);

  Formula& formula_;
  ScalarEvaluator& scalars_;
};

}  // namespace lockstep::grammar
