// What the keywords of a JSON Schema are, and checked access to those of one schema object.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "grammar/schema/formula.h"

namespace lockstep::grammar {

/// 3, 4, 6 or 7 if `$schema` names that draft; otherwise 2020.
int declared_draft(const Json& root);

/// The types of value that an assertion keyword can refuse. None for any other key.
TypeMask judged_types(std::string_view keyword);

bool is_among(std::string_view keyword, std::initializer_list<std::string_view> keywords);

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

/// Lockstep's own keyword, which loosen.h writes. It lists the keywords beside it that are not to
/// be enforced. "required/NAME", "properties/NAME" and "patternProperties/PATTERN" name one entry,
/// and "oneOf/" is the rule that only one option may match.
constexpr std::string_view kUncheckedKeyword = "x-lockstep-unchecked";

/// Such lists by their schema objects, for trying them out without rewriting the schema.
using UncheckedLists = std::map<const Json*, std::set<std::string, std::less<>>>;

/// The assertion keywords of one schema object, with checked access to their values. A value of
/// the wrong type is an invalid_argument error that names the keyword.
class Keywords {
 public:
  using Entries = std::vector<std::pair<std::string_view, const Json*>>;

  Keywords(const Json& schema, int draft, const UncheckedLists& lists);

  const Json& schema() const { return schema_; }

  /// Those that are to be enforced, in the schema's order, and the others.
  const Entries& entries() const { return entries_; }
  const Entries& unchecked() const { return unchecked_; }

  /// Null if it is absent or unchecked.
  const Json* find(std::string_view keyword) const;

  /// Whether it is present, checked or not.
  bool has(std::string_view keyword) const;

  bool is_unchecked(std::string_view keyword, std::string_view entry) const;

  /// A length or a number of items. Those past 32 bits cannot be reached, and give kUnbounded.
  std::uint32_t count(std::string_view keyword, std::uint32_t absent) const;

  bool flag(std::string_view keyword) const;

 private:
  const Json& schema_;
  Entries entries_, unchecked_;
  std::set<std::string_view> listed_;
};

[[noreturn]] void reject_keyword(std::string_view keyword, const Json& value,
                                 std::string_view expected);

}  // namespace lockstep::grammar
