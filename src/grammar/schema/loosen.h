// Finds which keywords of a schema to leave unchecked, so that it compiles and can be satisfied.
//
// The keywords that fail by themselves go first. What still fails then is a combination: too many
// cases, a size past a limit, or a contradiction. For that, all keywords in question are left
// unchecked and then taken back in order of their worth, in runs that are halved whenever one
// fails. The work is counted and never timed, so the result is the same everywhere.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "grammar/schema/repair.h"
#include "grammar/schema/schema.h"

namespace lockstep::grammar {

struct LoosenedSchema {
  /// With kUncheckedKeyword where it is needed. Nothing if no loosening reaches the goal.
  std::optional<Json> schema;
  std::vector<SchemaNote> notes;
  std::uint64_t load = 0;  ///< Of `schema`, as in SchemaTrial.
  std::uint64_t work = 0;  ///< The loads of the trials that it took.
};

/// What a loosened schema must achieve.
struct LooseningGoal {
  bool objects_only = true;
  bool every_member = true;  ///< Optional properties and items can be satisfied too.
  std::uint64_t max_load = kMaxWorkSteps;
};

/// `first` is the trial of `schema` as it is. The result allows every value that `schema` does.
LoosenedSchema loosen_schema(const Json& schema, const SchemaTrial& first,
                             const LooseningGoal& goal);

/// Throws the invalid_argument error for a schema that compiles, but that no value satisfies. It
/// names a keyword that contradicts the others.
[[noreturn]] void reject_unsatisfiable(const Json& schema, bool objects_only);

}  // namespace lockstep::grammar
