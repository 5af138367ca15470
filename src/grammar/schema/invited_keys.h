#pragma once

// By the standard, an object may have any key that its schema does not mention, and a model that
// is offered such keys invents them without end. So an object that declares properties is written
// with only the keys that its schema invites. That is decided for each finished shape, after
// allOf, oneOf, not and if have had their standard meaning, so it only ever drops valid values.

#include <vector>

#include "grammar/schema/shapes.h"

namespace lockstep::grammar {

class InvitedKeys {
 public:
  InvitedKeys(Formula& formula, ShapeAlgebra& algebra) : formula_(formula), algebra_(algebra) {}

  /// The keys other than its properties that `shape` invites: those that additionalProperties,
  /// unevaluatedProperties or patternProperties give a value, or all if it declares no property.
  Term of(const ObjectShape& shape);

  /// Whether minProperties asks for more members than the properties can give.
  bool lacks_members(const ObjectShape& shape);

  /// Drops the shapes that force an uninvited key, unless no others can be satisfied.
  void drop_intruders(std::vector<ObjectShape>& shapes);

 private:
  bool intrudes(const ObjectShape& shape);
  bool is_plausible(const ObjectShape& shape);

  Formula& formula_;
  ShapeAlgebra& algebra_;
};

}  // namespace lockstep::grammar
