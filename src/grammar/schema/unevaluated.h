// `unevaluatedProperties` and `unevaluatedItems` beside keywords that apply other schemas to the
// same value, such as `allOf` and `$ref`.
//
// They cover the members that no schema has evaluated, and a schema counts only if the value
// matches it. So this lists cases: each has a condition on the value, and the members that are
// evaluated when it holds. A value passes if, in some case that holds, all its other members match
// the keyword.
#pragma once

#include <string_view>

#include "grammar/schema/keywords.h"

namespace lockstep::grammar {

/// What the listing needs from the reader of the whole schema.
class SubschemaReader {
 public:
  virtual ~SubschemaReader() = default;

  virtual Keywords keywords_of(const Json& schema) const = 0;
  virtual const Json& target_of(const Json& holder, const Json& uri) = 0;
  virtual Term term_of(const Json& schema) = 0;
  virtual Term key_pattern(std::string_view source) = 0;
};

/// Whether members can be evaluated otherwise than by name, pattern or position in this schema.
bool has_applicators(const Keywords& keywords);

/// The condition of `keyword`, one of the two, whose own schema is `leftover`. It is exact for the
/// values that meet the rest of `keywords`.
Term unevaluated_term(const Keywords& keywords, std::string_view keyword, Term leftover,
                      SubschemaReader& reader, Formula& formula);

}  // namespace lockstep::grammar
