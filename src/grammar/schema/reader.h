// Reads the keywords of a JSON Schema into a formula.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "grammar/schema/formula.h"

namespace lockstep::grammar {

/// 3, 4, 6 or 7 if `$schema` names that draft; otherwise 2020.
int declared_draft(const Json& root);

/// Whether it is `true` or `{}`.
bool is_open_schema(const Json& schema);

/// What a part of a schema's JSON is. The items of an array have the array's role.
enum class JsonRole : std::uint8_t {
  schema,
  schemas_by_name,  ///< Such as the value of `properties`.
  unknown,          ///< Under a keyword that no draft has. A `$ref` may still point into it.
  instance,         ///< Such as the value of `const`, in which no key is a keyword.
};

JsonRole member_role(JsonRole parent, std::string_view key);

/// The assertion keywords of one schema object, with checked access to their values. A value of
/// the wrong type is an invalid_argument error that names the keyword.
class Keywords {
 public:
  Keywords(const Json& schema, int draft);

  /// Those that are present, in the schema's order.
  const std::vector<std::pair<std::string_view, const Json*>>& entries() const { return entries_; }

  /// Null if it is absent.
  const Json* find(std::string_view keyword) const;

  /// A length or a number of items. Those past 32 bits cannot be reached, and give kUnbounded.
  std::uint32_t count(std::string_view keyword, std::uint32_t absent) const;

  bool flag(std::string_view keyword) const;

 private:
  std::vector<std::pair<std::string_view, const Json*>> entries_;
};

[[noreturn]] void reject_keyword(std::string_view keyword, const Json& value,
                                 std::string_view expected);

/// Adds the condition that `schema` states, in any draft from 4 to 2020-12. A keyword with a
/// malformed value is an invalid_argument error, and one that has no clause is `unsupported`.
Term read_formula(const Json& schema, Formula& formula);

}  // namespace lockstep::grammar
