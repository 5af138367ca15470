#include "jinja/access.h"

#include <algorithm>

#include "jinja/builtins/builtins.h"
#include "jinja/builtins/characters.h"
#include "jinja/builtins/strings.h"
#include "jinja/numbers.h"

namespace lockstep::jinja {
namespace {

class BoundMethod final : public Object {
 public:
  BoundMethod(Value self, const Builtin& method) : self_(std::move(self)), method_(method) {}

  std::string_view type_name() const override { return "method"; }
  bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override { return method_.call(self_, arguments); }
  int depth() const override { return self_.depth() + 1; }

 private:
  Value self_;
  const Builtin& method_;
};

bool would_modify(const Value& object, std::string_view method) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), method) != names.end();
  };
  if (object.is<Dict>()) return among({"clear", "pop", "popitem", "setdefault", "update"});
  return object.is<List>() &&
         among({"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
}

std::optional<Value> find_character(const String& text, Integer index) {
  const std::size_t begin = character_offset(text, index);
  if (begin == text.size()) return std::nullopt;
  // An index before the start is clamped to it, as the next one is.
  if (index < -1 && character_offset(text, index + 1) == 0) return std::nullopt;
  std::size_t end = begin;
  next_character(text.view(), end);
  return text.slice(begin, end);
}

std::optional<Value> find_item(const Value& object, const Value& key) {
  if (const Dict* dict = object.get<Dict>()) {
    const List* list = key.get<List>();
    if (key.is<Dict>() || (list != nullptr && !list->is_tuple())) return std::nullopt;
    const Value* found = dict->find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integer()) return std::nullopt;
  if (const String* text = object.get<String>()) return find_character(*text, key.integer());
  const List* list = object.get<List>();
  if (list == nullptr || !list->is_indexed()) return std::nullopt;
  const Integer size = list->size();
  const Integer index = key.integer() + (key.integer() < 0 ? size : 0);
  return index >= 0 && index < size ? std::optional((*list)[index]) : std::nullopt;
}

List slice_list(const List& list, const Value& start, const Value& stop, Integer step) {
  const Integer size = list.size();
  const Integer lowest = step > 0 ? 0 : -1;
  const Integer highest = lowest + size;
  const auto bound = [&](const Value& given, Integer fallback) {
    if (given.is<None>()) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, highest);
  };
  const Integer first = bound(start, step > 0 ? lowest : highest);
  const Integer end = bound(stop, step > 0 ? highest : lowest);
  if (step == 1) return list.slice(first, std::max(first, end));
  List result(list.kind());
  for (Integer i = first; step > 0 ? i < end : i > end; i += step) result.push(list[i]);
  return result;
}

}  // namespace

std::optional<Value> find_attribute(const Value& object, const String& name) {
  if (const ObjectPtr* held = object.defined().get<ObjectPtr>()) return (*held)->attribute(name);
  if (const Builtin* method = find_method(object, name.view())) {
    return ObjectPtr(std::make_shared<BoundMethod>(object, *method));
  }
  if (would_modify(object, name.view())) {
    return Undefined{name, "is not allowed: a template cannot modify a list or dict"};
  }
  const List* group = object.get<List>();
  if (group != nullptr && group->kind() == List::Kind::group && group->size() == 2) {
    if (name.view() == "grouper") return (*group)[0];
    if (name.view() == "list") return (*group)[1];
  }
  return std::nullopt;
}

Value get_attribute(const Value& object, const String& name) {
  if (auto found = find_attribute(object, name)) return *std::move(found);
  if (auto found = find_item(object, name)) return *std::move(found);
  return Undefined{name, "is not a member of the value"};
}

Value get_item(const Value& object, const Value& key) {
  if (auto found = find_item(object.defined(), key)) return *std::move(found);
  if (const String* name = key.get<String>()) return get_attribute(object, *name);
  return Undefined{
      key.is_integer() ? String(integer_text(key.integer()), Origin::trusted) : String(),
      "is not an index of the value"};
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const Integer stride = step.is<None>() ? 1 : step.integer();
  if (stride == 0) fault("the step of a slice cannot be zero");
  if (const String* text = object.defined().get<String>()) {
    if (stride != 1) {
      return join(slice_list(iterate(object), start, stop, stride), {})
          .as_markup(text->is_markup());
    }
    const std::size_t begin = start.is<None>() ? 0 : character_offset(*text, start.integer());
    const std::size_t end =
        stop.is<None>() ? text->size() : character_offset(*text, stop.integer());
    return text->slice(begin, std::max(begin, end));
  }
  const List* list = object.get<List>();
  if (list == nullptr || !list->is_indexed()) fault("a {} cannot be sliced", object.type_name());
  return slice_list(*list, start, stop, stride);
}

bool is_iterable(const Value& value) {
  return value.is<List>() || value.is<Dict>() || value.is<String>() || value.is<Undefined>();
}

List iterate(const Value& value) {
  if (!is_iterable(value)) fault("a {} cannot be iterated", value.type_name());
  if (const List* list = value.get<List>()) return list->take();
  if (const Dict* dict = value.get<Dict>()) return dict->keys().as(List::Kind::list);
  List characters;
  if (const String* text = value.get<String>()) {
    for (std::size_t begin = 0, end = 0; begin < text->size(); begin = end) {
      next_character(text->view(), end);
      characters.push(text->slice(begin, end).as_markup(false));
    }
  }
  return characters;
}

std::size_t length_of(const Value& value) {
  if (const String* text = value.get<String>()) return character_count(*text);
  if (const Dict* dict = value.get<Dict>()) return dict->size();
  const List* list = value.get<List>();
  if (list != nullptr && list->kind() != List::Kind::generator) return list->size();
  if (!value.is<Undefined>()) fault("a {} has no length", value.type_name());
  return 0;
}

}  // namespace lockstep::jinja
