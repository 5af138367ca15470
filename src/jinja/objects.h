// The values that have state or can be called, and the global functions that make them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "jinja/builtins/builtins.h"
#include "jinja/value.h"

namespace lockstep::jinja {

/// The one container that a template can assign into.
class Namespace final : public Object {
 public:
  explicit Namespace(Dict members) : members_(std::move(members)) {}

  std::string_view type_name() const override { return "Namespace"; }
  std::optional<Value> attribute(const String& name) override;
  void set(const String& name, Value value) { members_->set(name, std::move(value)); }
  void clear() { members_.reset(); }

 private:
  std::optional<Dict> members_;
};

/// The variable `loop`.
class Loop final : public Object, public std::enable_shared_from_this<Loop> {
 public:
  /// The parts of the running `for` statement that the loop object needs.
  struct Statement {
    std::function<bool(const Value&)> condition;  ///< May be empty, as may `recurse`.
    std::function<Value(const Value&)> recurse;
    std::optional<Value> last_changed;
  };

  Loop(const List& source, int level, Statement& statement);

  /// The next item that meets the condition. It is tried no earlier than needed, since it may
  /// read what the body assigns.
  std::optional<Value> advance();

  /// To be called before the statement ends: a template can keep the loop for longer.
  void detach() { statement_ = nullptr; }

  std::string_view type_name() const override { return "LoopContext"; }
  std::optional<Value> attribute(const String& name) override;
  bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override;
  int depth() const override { return source_.depth() + 1; }

 private:
  bool has_item(std::size_t index);
  std::size_t length();
  Statement& running() const;

  List source_;
  List items_;              // Those of the source that have met the condition.
  std::size_t tried_ = 0;   // Of the source.
  std::size_t number_ = 0;  // Of the current item, from 1.
  int level_;
  Statement* statement_;
};

/// `held_depth` is the depth of the values that `body` holds.
Value make_function(std::function<Value(Arguments&)> body, int held_depth = 0);

/// The functions that every template sees, for one rendering.
class Globals {
 public:
  explicit Globals(std::int64_t time) : time_(time) {}
  ~Globals();
  Globals(const Globals&) = delete;
  Globals& operator=(const Globals&) = delete;

  std::optional<Value> find(std::string_view name);

 private:
  Value make_namespace(const Arguments& arguments);

  std::int64_t time_;

  // Namespaces can hold each other, in cycles and in chains of any length. Keeping all of them to
  // the end and then emptying them frees both without recursion.
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace lockstep::jinja
