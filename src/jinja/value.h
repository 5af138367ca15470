// The Python values that a template works on, and the budget that they are charged to. All values
// but namespaces and a few helpers are immutable.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "jinja/template.h"

namespace lockstep::jinja {

/// Throws the error of a template that does something wrong. The renderer adds the line.
template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::invalid_argument, format, fmt::make_format_args(args...));
}

/// What is left of the limits of the rendering that runs on this thread. Like an allocator, it is
/// reached from every operation on a value, so it is found through the thread and not passed along.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend(std::uint64_t steps = 1);
  static void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / 64); }

  /// Refuses a string of this size before it is built.
  static void check_text_size(std::size_t bytes);

 private:
  friend class MemoryCharge;
  friend class Nesting;

  Limits limits_;
  std::uint64_t steps_ = 0;
  std::size_t memory_bytes_ = 0;
  int depth_ = 0;
};

/// Counts a buffer against the memory limit for as long as it lives.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  ~MemoryCharge();
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;

  void add(std::size_t bytes);

 private:
  std::size_t bytes_ = 0;
};

/// Counts one level of recursion against kMaxEvaluationDepth.
class Nesting {
 public:
  Nesting();
  ~Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
};

class Value;
class Arguments;

/// Wide enough for every integer of JSON. Arithmetic refuses results past 2^126.
using Integer = __int128_t;

constexpr int kMaxValueDepth = kMaxJsonDepth + 32;

/// A window on a shared buffer that only grows. Slicing is free, and a string that ends where its
/// buffer does is extended in place, so that `out = out + piece` in a loop takes linear time.
class String {
 public:
  String() = default;
  String(std::string_view text, Origin origin) { append(text, origin); }

  /// Trusted text that renderings on any threads may share. It needs no Budget.
  static String constant(std::string_view text);

  /// Valid until a string that shares the buffer is appended to. One that starts empty shares none.
  std::string_view view() const;
  std::size_t size() const { return end_ - begin_; }
  bool empty() const { return begin_ == end_; }

  /// True only if every character is one byte.
  bool known_ascii() const { return !buffer_ || buffer_->ascii; }

  Origin origin() const;
  Origin origin_at(std::size_t offset) const;
  MarkedText marked() const;

  /// Bytes [begin, end).
  String slice(std::size_t begin, std::size_t end) const;
  String slice(std::size_t begin) const { return slice(begin, size()); }

  void append(std::string_view text, Origin origin = Origin::trusted);
  void append(const String& other);
  void append_repeated(const String& other, Integer count);

  /// Jinja's Markup, which `safe` and `escape` give: text that is added to it gets escaped.
  bool is_markup() const { return markup_; }
  String as_markup(bool markup = true) const;

 private:
  struct Buffer {
    MarkedText text;
    MemoryCharge charge;
    bool ascii = true;
    bool constant = false;
  };

  void make_room(std::string_view added);

  std::shared_ptr<Buffer> buffer_;
  std::uint32_t begin_ = 0;
  std::uint32_t end_ = 0;
  bool markup_ = false;
};

/// Any of Python's sequences and iterators but str. It shares its buffer as String does.
class List {
 public:
  enum class Kind : std::uint8_t {
    list,
    tuple,
    group,  ///< The tuple that `groupby` gives, with members `grouper` and `list`.
    range,
    keys,  ///< This and the next two are views of a dict, with a length and no indexing.
    values,
    items,
    generator,  ///< Always true, and used up by iterating.
  };

  /// Yields copies, since the buffer may move while a loop runs.
  struct Iterator {
    const List* list;
    std::size_t index;
    Value operator*() const;
    void operator++() { ++index; }
    bool operator!=(const Iterator& other) const { return index != other.index; }
  };

  explicit List(Kind kind = Kind::list) : kind_(kind) {}
  static List tuple(std::initializer_list<Value> items);

  Kind kind() const { return kind_; }
  bool is_tuple() const { return kind_ == Kind::tuple || kind_ == Kind::group; }
  bool is_indexed() const { return kind_ <= Kind::range; }
  List as(Kind kind) const;

  std::size_t size() const { return end_ - begin_; }
  bool empty() const { return begin_ == end_; }
  Value operator[](std::size_t index) const;
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }
  List slice(std::size_t begin, std::size_t end) const;
  int depth() const;

  /// Up to `count` items. A generator does not give them again.
  List take(std::size_t count = SIZE_MAX) const;

  /// For a list that is being built, and that no value holds yet.
  void push(Value item);
  List concatenated(const List& other) const;

 private:
  struct Buffer;

  std::shared_ptr<Buffer> buffer_;
  std::uint32_t begin_ = 0;
  std::uint32_t end_ = 0;
  Kind kind_;
};

/// Keeps the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  Dict();

  const std::vector<Entry>& entries() const;
  std::size_t size() const;
  const Value* find(const Value& key) const;
  int depth() const;

  /// For a dict that is being built, and that no value holds yet.
  void set(Value key, Value value);

  List keys() const;
  List values() const;
  List items() const;

 private:
  struct Table;
  std::shared_ptr<Table> table_;
};

/// A namespace, loop, macro, function or bound method.
class Object {
 public:
  virtual ~Object() = default;
  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(const String& name);
  virtual bool is_callable() const { return false; }
  virtual Value call(Arguments& arguments);

  /// The greatest depth of the values that it holds.
  virtual int depth() const { return 0; }
};

using ObjectPtr = std::shared_ptr<Object>;

/// What a missing variable, attribute or item gives. It prints as nothing and iterates as empty;
/// most other uses are an error, which this explains.
struct Undefined {
  String name;
  const char* problem = "is undefined";

  [[noreturn]] void raise() const;
};

struct None {};

class Value {
 public:
  Value() = default;
  Value(Undefined value) : held_(std::move(value)) {}
  Value(None value) : held_(value) {}
  template <std::same_as<bool> Bool>  // A template, so that pointers do not convert.
  Value(Bool value) : held_(value) {}
  Value(Integer value) : held_(value) {}
  Value(int value) : held_(Integer{value}) {}
  Value(std::size_t value) : held_(Integer{value}) {}
  Value(double value) : held_(value) {}
  Value(String value) : held_(std::move(value)) {}
  Value(List value) : held_(std::move(value)) {}
  Value(Dict value) : held_(std::move(value)) {}
  Value(ObjectPtr value);

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held_);
  }

  /// Null for another type.
  template <class T>
  const T* get() const {
    return std::get_if<T>(&held_);
  }

  /// As in Python, a bool is an integer.
  bool is_integer() const { return is<Integer>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }

  /// These fail on another type.
  Integer integer() const;
  double number() const;
  const String& string() const;
  const Dict& dict() const;

  /// Raises the error of an Undefined.
  const Value& defined() const;

  bool truthy() const;
  std::string_view type_name() const;

  /// The levels of containers in it. The limit on this bounds every recursion over values.
  int depth() const;

 private:
  [[noreturn]] void wrong_type(std::string_view expected) const;

  std::variant<Undefined, None, bool, Integer, double, String, List, Dict, ObjectPtr> held_;
};

/// Python's ==.
bool equal(const Value& left, const Value& right);

}  // namespace lockstep::jinja
