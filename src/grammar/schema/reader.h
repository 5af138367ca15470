// Reads the keywords of a JSON Schema into a formula.
#pragma once

#include <utility>
#include <vector>

#include "base/json.h"
#include "grammar/schema/formula.h"
#include "grammar/schema/keywords.h"

namespace lockstep::grammar {

struct SchemaReading {
  Term root = kTrue;

  /// Conditions that their author meant some value to meet, each with its subschema: that of a
  /// property or an item, and that of the keywords on one string taken together.
  std::vector<std::pair<const Json*, Term>> members, strings;
};

/// Adds the condition that `schema` states, in any draft from 4 to 2020-12. A keyword with a
/// malformed value is an invalid_argument error, and one that has no clause is `unsupported`.
SchemaReading read_formula(const Json& schema, const UncheckedLists& unchecked, Formula& formula);

}  // namespace lockstep::grammar
