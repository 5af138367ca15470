// Rewrites a carelessly written schema as the valid one that its author meant. Tools' schemas come
// from servers that the caller cannot edit, and many were never put through a validator.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"

namespace lockstep::grammar {

/// One thing that was done to a schema.
struct SchemaNote {
  std::string keyword;
  std::string place;  ///< The JSON pointer to the subschema that has the keyword.
  std::string what;   ///< Such as "is not enforced".
  std::string why;    ///< May be empty.
};

/// Gives every keyword a value of the right form or removes it, translates those of draft 3, and
/// leads a dangling `$ref` to a definition of that name if there is one. The root becomes the
/// schema of an object. A valid schema of an object is left as it is.
std::vector<SchemaNote> repair_parameters(Json& schema);

}  // namespace lockstep::grammar
