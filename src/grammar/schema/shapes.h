// The objects and arrays that a schema allows. A shape is one set of conditions on the members, and
// a schema's value is a union of shapes. A witness is a condition that some member must meet.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>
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

  /// How many members a shape demands that no schema has declared.
  static std::size_t undeclared_count(const ObjectShape& shape);
  static std::size_t undeclared_count(const ArrayShape& shape) { return shape.witnesses.size(); }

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

/// The objects or the arrays that a term allows, as a union of shapes.
template <class Shape>
class ContainerDomain {
 public:
  using Value = std::vector<Shape>;

  ContainerDomain(ShapeAlgebra& algebra, Budget& budget) : algebra_(algebra), budget_(budget) {}

  static Value everything() { return {Shape{}}; }

  Value leaf(const Clause& clause, bool negate) {
    if (const auto* shape = std::get_if<Shape>(&clause)) {
      return negate ? algebra_.violations(*shape) : Value{*shape};
    }
    const auto* types = std::get_if<Types>(&clause);
    const bool holds = types == nullptr || (types->mask & Shape::kType) != 0;
    return holds != negate ? everything() : Value{};
  }

  Value meet(const Value& left, const Value& right) {
    if (is_everything(left)) return right;
    if (is_everything(right)) return left;
    Union result;
    for (const Shape& shape : left) {
      add_merges(shape, right, result);
      algebra_.check_count(result.shapes.size(), left.size() + right.size());
    }
    return std::move(result.shapes);
  }

  Value join(const std::vector<Value>& options) {
    Union result;
    for (const Value& option : options) {
      if (is_everything(option)) return option;
      for (const Shape& shape : option) add(shape, result);
    }
    return std::move(result.shapes);
  }

  Value without(Value value, const Value& other, const std::function<const Value&()>& outside) {
    Union result;
    for (Shape& shape : value) {
      const auto overlaps = [&](const Shape& rival) {
        return algebra_.merge(shape, rival).has_value();
      };
      if (std::ranges::any_of(other, overlaps)) {
        Value escapes = outside();
        for (Shape& escape : escapes) ShapeAlgebra::mark_strays(escape);
        add_merges(shape, escapes, result);
      } else {
        result.shapes.push_back(std::move(shape));
      }
    }
    narrow(result.shapes, value.size());
    return std::move(result.shapes);
  }

  std::vector<Profile> profiles(const Value& value) {
    std::vector<Profile> list;
    for (const Shape& shape : value) list.push_back(algebra_.profile(shape));
    return list;
  }

  static bool is_exhausted(const Value& value) { return value.empty(); }

  static void require(Value& value, std::size_t shape, std::size_t slot) {
    ShapeAlgebra::require(value[shape], slot);
  }

 private:
  /// Shapes in order, with a table that finds a repeat.
  struct Union {
    Value shapes;
    std::unordered_multimap<std::uint64_t, std::size_t> places;  // By hash, of the first shapes.
  };

  static bool is_everything(const Value& value) { return value.size() == 1 && value[0] == Shape{}; }

  void add(Shape shape, Union& result) {
    budget_.spend(1 + std::min(result.shapes.size(), kMaxShapes) / 4);
    budget_.charge(sizeof(Shape));
    for (std::size_t at = result.places.size(); at < result.shapes.size(); ++at) {
      result.places.emplace(ShapeAlgebra::hash(result.shapes[at]), at);
    }
    const auto [first, last] = result.places.equal_range(ShapeAlgebra::hash(shape));
    const auto is_same = [&](const auto& entry) { return result.shapes[entry.second] == shape; };
    if (std::none_of(first, last, is_same)) result.shapes.push_back(std::move(shape));
  }

  void add_merges(const Shape& shape, const Value& others, Union& result) {
    Value merges;
    for (const Shape& other : others) {
      auto merged = algebra_.merge(shape, other);
      if (merged == shape) return add(shape, result);  // The other merges are all within it.
      if (merged) merges.push_back(std::move(*merged));
    }
    for (Shape& merged : merges) add(std::move(merged), result);
  }

  // An object can fail each rival option of a oneOf in many ways, and their numbers multiply. Most
  // ways add an undeclared key with a wrong value. This keeps the shapes with the fewest such keys,
  // which drops only valid values.
  void narrow(Value& shapes, std::size_t count_before) const {
    /// Fewer shapes are better than a refusal.
    const bool is_costly = budget_.steps() > kMaxWorkSteps / 8;
    const std::size_t few = is_costly ? 1 : 16;
    if (shapes.size() <= std::max(few, count_before)) return;
    const auto undeclared_count = [](const Shape& shape) {
      return ShapeAlgebra::undeclared_count(shape);
    };
    const std::size_t least =
        undeclared_count(*std::ranges::min_element(shapes, {}, undeclared_count));
    std::erase_if(shapes, [&](const Shape& shape) { return undeclared_count(shape) > least; });
    shapes.resize(std::min(shapes.size(), std::max(4 * few, count_before)));
  }

  ShapeAlgebra& algebra_;
  Budget& budget_;
};

/// By the standard, an object may have any key that its schema does not mention, and a model that
/// is offered such keys invents them without end. So an object that declares properties is written
/// with only the keys that its schema invites. That is decided for each finished shape, after
/// allOf, oneOf, not and if have had their standard meaning, so it only ever drops valid values.
class InvitedKeys {
 public:
  InvitedKeys(Formula& formula, ShapeAlgebra& algebra) : formula_(formula), algebra_(algebra) {}

  /// The keys other than its properties that `shape` invites: those that additionalProperties,
  /// unevaluatedProperties or patternProperties give a value, or all if it declares no property.
  Term of(const ObjectShape& shape);

  /// Whether minProperties asks for more members than the properties can give.
  bool lacks_members(const ObjectShape& shape);

  /// Drops the shapes that force an uninvited key, unless no others can be satisfied.
  void drop_uninvited(std::vector<ObjectShape>& shapes);

 private:
  bool forces_uninvited_key(const ObjectShape& shape);
  bool is_plausible(const ObjectShape& shape);

  Formula& formula_;
  ShapeAlgebra& algebra_;
};

}  // namespace lockstep::grammar
