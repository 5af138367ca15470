#include "base/lazy_json.h"

#include <utility>

namespace lockstep {

LazyText lazy_array(std::size_t count, LazyText::WritePart write_item) {
  auto with_comma = [write = std::move(write_item)](std::size_t index) {
    return (index == 0 ? "" : ",") + write(index);
  };
  return "[" + LazyText(count, std::move(with_comma)) + "]";
}

LazyText lazy_array(std::vector<LazyText> items) {
  LazyText text = "[";
  const char* separator = "";
  for (LazyText& item : items) {
    text += std::exchange(separator, ",");
    text += std::move(item);
  }
  return std::move(text) + "]";
}

void LazyObject::set(const std::string& name, LazyText value) {
  fields_[name] = nullptr;
  lazy_values_[name] = std::move(value);
}

const LazyText* LazyObject::lazy_value(const std::string& name) const {
  const auto value = lazy_values_.find(name);
  if (value == lazy_values_.end()) return nullptr;
  const auto field = fields_.find(name);
  return field != fields_.end() && field->is_null() ? &value->second : nullptr;
}

LazyText LazyObject::text() const {
  if (lazy_values_.empty()) return dump_json(fields_);
  LazyText text = "{";
  const char* separator = "";
  for (const auto& [name, value] : fields_.get_ref<const Json::object_t&>()) {
    text += std::exchange(separator, ",") + dump_json(name) + ':';
    const LazyText* lazy = lazy_value(name);
    text += lazy != nullptr ? *lazy : LazyText(dump_json(value));
  }
  return std::move(text) + "}";
}

}  // namespace lockstep
