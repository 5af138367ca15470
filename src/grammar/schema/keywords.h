#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace lockstep::grammar {

/// 3, 4, 6 or 7 if `$schema` names that draft; otherwise 2020.
int declared_draft(const Json& root);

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

}  // namespace lockstep::grammar
