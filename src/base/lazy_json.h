// JSON text with values that are too large to hold as a tree, or even as text. The small fields of
// an object stay ordinary JSON values, and the large ones are LazyText.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/lazy_text.h"

namespace lockstep {

/// A JSON array. `write_item` gives the JSON text of each item when the reader reaches it.
LazyText lazy_array(std::size_t count, LazyText::WritePart write_item);

/// A JSON array of items that are JSON text already.
LazyText lazy_array(std::vector<LazyText> items);

class LazyObject {
 public:
  explicit LazyObject(Json object = Json::object()) : fields_(std::move(object)) {}

  /// Every field in order, with null in place of each lazy value.
  Json& fields() { return fields_; }
  const Json& fields() const { return fields_; }

  /// Adds or replaces a field whose value is JSON text.
  void set(const std::string& name, LazyText value);
  /// A value that set() gave, or null if the field has since been replaced or erased.
  const LazyText* lazy_value(const std::string& name) const;

  /// One line, as dump_json() would write it.
  LazyText text() const;

 private:
  Json fields_;
  std::map<std::string, LazyText> lazy_values_;
};

}  // namespace lockstep
