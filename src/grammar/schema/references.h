#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/json.h"

namespace lockstep::grammar {

/// Finds what $ref means within one document: JSON pointers, ids and anchors.
class References {
 public:
  /// `id_keyword` gives a subschema its URI. The root may use either spelling.
  References(const Json& root, std::string_view id_keyword);

  /// The target of `uri`, which stands in the object `holder`. One that is not in the document is
  /// an invalid_argument error.
  const Json& resolve(const Json& holder, std::string_view uri);

 private:
  void index(const Json& value, const std::string& outer_base);
  const Json* find(const std::string& document, const std::string& fragment);
  const Json* child(const Json& parent, const std::string& key);

  const Json& root_;
  std::string_view id_keyword_;
  std::map<std::string, const Json*> named_;  // By "document" and "document#anchor".
  std::unordered_map<const Json*, const std::string*> bases_;
  std::map<const Json*, std::unordered_map<std::string_view, const Json*>> members_;
};

}  // namespace lockstep::grammar
