#pragma once

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "grammar/schema/shapes.h"

namespace lockstep::grammar {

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

  static bool is_spent(const Value& value) { return value.empty(); }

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

  // An object can escape each rival option of a oneOf in many ways, and their number multiplies.
  // Most add a foreign key with a wrong value. Leaving those out still allows only valid values.
  void narrow(Value& shapes, std::size_t count_before) const {
    const bool laboured = budget_.steps() > kMaxWorkSteps / 8;  // A refusal would be worse.
    const std::size_t few = laboured ? 1 : 16;
    if (shapes.size() <= std::max(few, count_before)) return;
    const auto oddness = [](const Shape& shape) { return ShapeAlgebra::oddness(shape); };
    const std::size_t least = oddness(*std::ranges::min_element(shapes, {}, oddness));
    std::erase_if(shapes, [&](const Shape& shape) { return oddness(shape) > least; });
    shapes.resize(std::min(shapes.size(), std::max(4 * few, count_before)));
  }

  ShapeAlgebra& algebra_;
  Budget& budget_;
};

}  // namespace lockstep::grammar
