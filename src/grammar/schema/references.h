// Resolves `$ref` within one schema document. URIs only name things, and are never fetched.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/json.h"
#include "grammar/schema/keywords.h"

namespace lockstep::grammar {

struct Uri {
  std::string document;  ///< All before the '#'.
  std::string fragment;  ///< All after it, with its percent escapes decoded.
};

/// Splits a URI reference at its '#'.
Uri split_uri(std::string_view reference);

/// What `reference` means where the base is the absolute URI `base`, by RFC 3986, section 5.2.
Uri resolve_uri(std::string_view base, std::string_view reference);

/// The base URI of a schema that gives none. It names the root even if the root has an `$id`.
constexpr std::string_view kRootUri = "schema:///";

/// Finds what $ref means within one document: JSON pointers, ids and anchors. A subschema with an
/// id is a resource of its own, and an anchor is known only within the resource that holds it.
class References {
 public:
  explicit References(const Json& root);

  /// The target of `uri`, which is the `$ref` of the object `holder`. Null if there is none.
  const Json* find(const Json& holder, std::string_view uri);

  /// The same, but a target that is not in the document is an invalid_argument error.
  const Json& resolve(const Json& holder, std::string_view uri);

  /// Follows a JSON pointer from `start`. Null if it leads nowhere.
  const Json* follow(const Json& start, std::string_view pointer);

 private:
  struct Named {
    const Json* schema;
    bool is_standard;  // Otherwise the draft gives the name no meaning, and it is a last resort.
  };

  void index(const Json& value, JsonRole role, const std::string& outer_base);
  const std::string& add_names(const Json& schema, bool is_standard, const std::string& outer_base);
  const std::string& add_name(std::string uri, Named named);
  const Json* child(const Json& parent, const std::string& key);

  const Json& root_;
  int draft_;
  std::map<std::string, Named> named_;  // By "document" and "document#anchor".
  std::unordered_map<const Json*, const std::string*> bases_;
  std::map<const Json*, std::unordered_map<std::string_view, const Json*>> members_;
};

}  // namespace lockstep::grammar
