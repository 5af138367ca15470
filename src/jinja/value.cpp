#include "jinja/value.h"

#include <algorithm>
#include <cmath>

#include "os/stack.h"

namespace lockstep::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

constexpr std::size_t kBufferOverheadBytes = 128;

bool all_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char byte) { return (byte & 0x80) == 0; });
}

int depth_around(const Value& item) {
  const int depth = item.depth() + 1;
  if (depth > kMaxValueDepth) {
    fail(ErrorKind::limit_exceeded, "a value nests deeper than {} levels", kMaxValueDepth);
  }
  return depth;
}

std::size_t hash_key(const Value& key) {
  if (const String* text = key.get<String>()) {
    Budget::spend_on_bytes(text->size());
    return std::hash<std::string_view>{}(text->view());
  }
  if (key.is_number()) return std::hash<double>{}(key.number());
  const List* list = key.get<List>();
  if (key.is<Dict>() || (list != nullptr && !list->is_tuple())) {
    fault("a {} cannot be a key", key.type_name());
  }
  std::size_t hash = 0;
  if (list != nullptr) {
    Budget::spend(list->size());
    for (const Value item : *list) hash = hash * 31 + hash_key(item);
  }
  return hash;
}

bool equal_lists(const List& left, const List& right) {
  if (left.kind() != right.kind() && !(left.is_tuple() && right.is_tuple())) return false;
  if (left.size() != right.size()) return false;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (!equal(left[i], right[i])) return false;
  }
  return true;
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() &&
         std::all_of(left.entries().begin(), left.entries().end(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

Budget::Budget(const Limits& limits) : limits_(limits) { current_budget = this; }

Budget::~Budget() { current_budget = nullptr; }

void Budget::spend(std::uint64_t steps) {
  Budget& budget = *current_budget;
  budget.steps_ += steps;
  if (budget.steps_ > budget.limits_.steps) {
    fail(ErrorKind::limit_exceeded, "rendering takes more than {} steps", budget.limits_.steps);
  }
}

void Budget::check_text_size(std::size_t bytes) {
  const std::size_t limit = current_budget->limits_.text_bytes;
  if (bytes > limit) {
    fail(ErrorKind::limit_exceeded, "a text of {} bytes is past the limit of {}", bytes, limit);
  }
}

MemoryCharge::~MemoryCharge() {
  if (bytes_ > 0) current_budget->memory_bytes_ -= bytes_;
}

void MemoryCharge::add(std::size_t bytes) {
  Budget& budget = *current_budget;
  if (bytes > budget.limits_.memory_bytes - budget.memory_bytes_) {
    fail(ErrorKind::limit_exceeded, "rendering needs more than {} bytes of memory",
         budget.limits_.memory_bytes);
  }
  budget.memory_bytes_ += bytes;
  bytes_ += bytes;
  Budget::spend_on_bytes(bytes);
}

Nesting::Nesting() {
  Budget::spend();
  if (current_budget->depth_ == kMaxEvaluationDepth) {
    fail(ErrorKind::limit_exceeded, "evaluation nests deeper than {} levels", kMaxEvaluationDepth);
  }
  if (stack_is_nearly_full()) {
    fail(ErrorKind::limit_exceeded, "evaluation nests too deep for this thread's stack");
  }
  ++current_budget->depth_;
}

Nesting::~Nesting() { --current_budget->depth_; }

String String::constant(std::string_view text) {
  String result;
  result.buffer_ = std::make_shared<Buffer>();
  result.buffer_->text.append(text, Origin::trusted);
  result.buffer_->ascii = all_ascii(text);
  result.buffer_->constant = true;
  result.end_ = text.size();
  return result;
}

std::string_view String::view() const {
  return buffer_ ? std::string_view(buffer_->text.str().data() + begin_, size()) : "";
}

Origin String::origin() const {
  return empty() ? Origin::trusted : buffer_->text.origin(begin_, end_);
}

Origin String::origin_at(std::size_t offset) const {
  return buffer_->text.origin(begin_ + offset, begin_ + offset + 1);
}

MarkedText String::marked() const {
  return buffer_ ? buffer_->text.slice(begin_, end_) : MarkedText();
}

String String::slice(std::size_t begin, std::size_t end) const {
  String part = *this;
  part.begin_ = begin_ + begin;
  part.end_ = begin_ + end;
  return part;
}

String String::as_markup(bool markup) const {
  String copy = *this;
  copy.markup_ = markup;
  return copy;
}

void String::make_room(std::string_view added) {
  Budget::check_text_size(size() + added.size());
  if (!buffer_ || buffer_->constant || end_ != buffer_->text.size() || begin_ > size()) {
    auto fresh = std::make_shared<Buffer>();
    fresh->charge.add(kBufferOverheadBytes + size());
    fresh->ascii = known_ascii();
    if (buffer_) fresh->text.append(buffer_->text, begin_, end_);
    fresh->charge.add(fresh->text.caller_ranges().size() * sizeof(MarkedText::Range));
    buffer_ = std::move(fresh);
    end_ -= std::exchange(begin_, 0);
  }
  buffer_->charge.add(added.size());
  buffer_->ascii = buffer_->ascii && all_ascii(added);
  end_ += added.size();
}

void String::append(std::string_view text, Origin origin) {
  if (text.empty()) return;
  make_room(text);
  buffer_->text.append(text, origin);
}

void String::append(const String& other) {
  if (other.empty()) return;
  make_room(other.view());
  MarkedText& text = buffer_->text;
  const std::size_t ranges = text.caller_ranges().size();
  text.append(other.buffer_->text, other.begin_, other.end_);
  if (const std::size_t added = text.caller_ranges().size() - ranges; added > 0) {
    buffer_->charge.add(added * sizeof(MarkedText::Range));
  }
}

void String::append_repeated(const String& other, Integer count) {
  if (other.empty() || count <= 0) return;
  Budget::check_text_size(other.size() * std::min<Integer>(count, UINT32_MAX));
  for (; count > 0; --count) append(other);
}

struct List::Buffer {
  std::vector<Value> items;
  MemoryCharge charge;
  int depth = 1;
  std::size_t taken = 0;  // By a generator.
};

Value List::Iterator::operator*() const { return (*list)[index]; }

List List::tuple(std::initializer_list<Value> items) {
  List result(Kind::tuple);
  for (const Value& item : items) result.push(item);
  return result;
}

List List::as(Kind kind) const {
  List copy = *this;
  copy.kind_ = kind;
  return copy;
}

Value List::operator[](std::size_t index) const { return buffer_->items[begin_ + index]; }

List List::slice(std::size_t begin, std::size_t end) const {
  List part = *this;
  part.begin_ = begin_ + begin;
  part.end_ = begin_ + end;
  return part;
}

int List::depth() const { return buffer_ ? buffer_->depth : 1; }

List List::take(std::size_t count) const {
  const bool used_up = kind_ == Kind::generator && buffer_;
  const std::size_t first = used_up ? buffer_->taken : 0;
  const std::size_t last = first + std::min(count, size() - first);
  if (used_up) buffer_->taken = last;
  return slice(first, last).as(Kind::list);
}

void List::push(Value item) {
  if (!buffer_) {
    buffer_ = std::make_shared<Buffer>();
    buffer_->charge.add(kBufferOverheadBytes);
  }
  buffer_->charge.add(sizeof(Value));
  buffer_->depth = std::max(buffer_->depth, depth_around(item));
  buffer_->items.push_back(std::move(item));
  ++end_;
}

List List::concatenated(const List& other) const {
  // Items that are shallower than the buffer cannot hold it, so extending it makes no cycle.
  const bool in_place = buffer_ && end_ == buffer_->items.size() && other.depth() <= depth();
  List result = in_place ? *this : List(kind_);
  if (!in_place) {
    for (Value item : *this) result.push(std::move(item));
  }
  for (Value item : other) result.push(std::move(item));
  return result;
}

struct Dict::Table {
  static constexpr std::size_t kMaxScanned = 8;

  std::vector<Entry> entries;
  std::unordered_multimap<std::size_t, std::size_t> index;  // Hash to entry, past kMaxScanned.
  MemoryCharge charge;
  int depth = 1;

  Value* find(const Value& key) {
    if (index.empty()) {
      if (!key.is<String>()) hash_key(key);  // Refuses what cannot be a key.
      for (Entry& entry : entries) {
        if (equal(entry.first, key)) return &entry.second;
      }
      return nullptr;
    }
    for (auto [slot, end] = index.equal_range(hash_key(key)); slot != end; ++slot) {
      if (equal(entries[slot->second].first, key)) return &entries[slot->second].second;
    }
    return nullptr;
  }
};

Dict::Dict() : table_(std::make_shared<Table>()) { table_->charge.add(kBufferOverheadBytes); }

const std::vector<Dict::Entry>& Dict::entries() const { return table_->entries; }
std::size_t Dict::size() const { return table_->entries.size(); }
const Value* Dict::find(const Value& key) const { return table_->find(key); }
int Dict::depth() const { return table_->depth; }

void Dict::set(Value key, Value value) {
  Table& table = *table_;
  table.depth = std::max({table.depth, depth_around(key), depth_around(value)});
  if (Value* slot = table.find(key)) {
    *slot = std::move(value);
    return;
  }
  table.charge.add(sizeof(Entry) * 3 / 2);
  table.entries.emplace_back(std::move(key), std::move(value));
  if (size() <= Table::kMaxScanned) return;
  for (std::size_t i = table.index.size(); i < size(); ++i) {
    table.index.emplace(hash_key(table.entries[i].first), i);
  }
}

List Dict::keys() const {
  List result(List::Kind::keys);
  for (const Entry& entry : entries()) result.push(entry.first);
  return result;
}

List Dict::values() const {
  List result(List::Kind::values);
  for (const Entry& entry : entries()) result.push(entry.second);
  return result;
}

List Dict::items() const {
  List result(List::Kind::items);
  for (const Entry& entry : entries()) result.push(List::tuple({entry.first, entry.second}));
  return result;
}

std::optional<Value> Object::attribute(const String&) { return std::nullopt; }

Value Object::call(Arguments&) { fault("a {} cannot be called", type_name()); }

void Undefined::raise() const {
  if (name.empty()) fault("a value {}", problem);
  fault("'{:.100}' {}", name.view(), problem);
}

Value::Value(ObjectPtr value) : held_(std::move(value)) { depth_around(*this); }

void Value::wrong_type(std::string_view expected) const {
  fault("expected {}, got {}", expected, defined().type_name());
}

Integer Value::integer() const {
  if (const bool* flag = get<bool>()) return *flag ? 1 : 0;
  if (!is<Integer>()) wrong_type("an integer");
  return *get<Integer>();
}

double Value::number() const {
  if (!is_number()) wrong_type("a number");
  return is<double>() ? *get<double>() : static_cast<double>(integer());
}

const String& Value::string() const {
  if (!is<String>()) wrong_type("a string");
  return *get<String>();
}

const Dict& Value::dict() const {
  if (!is<Dict>()) wrong_type("a dict");
  return *get<Dict>();
}

const Value& Value::defined() const {
  if (const Undefined* undefined = get<Undefined>()) undefined->raise();
  return *this;
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (const String* text = get<String>()) return !text->empty();
  if (const List* list = get<List>()) {
    return !list->empty() || list->kind() == List::Kind::generator;
  }
  if (const Dict* table = get<Dict>()) return table->size() > 0;
  return is<ObjectPtr>();
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kNames[] = {"Undefined", "NoneType", "bool", "int",
                                                "float",     "str",      "",     "dict"};
  static constexpr std::string_view kListNames[] = {
      "list", "tuple", "tuple", "range", "dict_keys", "dict_values", "dict_items", "generator"};
  if (const List* list = get<List>()) return kListNames[static_cast<int>(list->kind())];
  if (const ObjectPtr* object = get<ObjectPtr>()) return (*object)->type_name();
  return kNames[held_.index()];
}

int Value::depth() const {
  if (const List* list = get<List>()) return list->depth();
  if (const Dict* table = get<Dict>()) return table->depth();
  if (const ObjectPtr* object = get<ObjectPtr>()) return (*object)->depth();
  return 0;
}

bool equal(const Value& left, const Value& right) {
  if (left.is<String>() && right.is<String>()) {
    if (left.string().size() != right.string().size()) return false;
    Budget::spend_on_bytes(left.string().size());
    return left.string().view() == right.string().view();
  }
  Budget::spend();
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.is<List>() && right.is<List>()) {
    return equal_lists(*left.get<List>(), *right.get<List>());
  }
  if (left.is<Dict>() && right.is<Dict>()) return equal_dicts(left.dict(), right.dict());
  if (left.is<ObjectPtr>() && right.is<ObjectPtr>()) {
    return *left.get<ObjectPtr>() == *right.get<ObjectPtr>();
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

}  // namespace lockstep::jinja
