#include "jinja/objects.h"

#include "base/calendar.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

class Function final : public Object {
 public:
  Function(std::function<Value(Arguments&)> body, int held_depth)
      : body_(std::move(body)), held_depth_(held_depth) {}

  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override { return body_(arguments); }
  int depth() const override { return held_depth_ + 1; }

 private:
  std::function<Value(Arguments&)> body_;
  int held_depth_;
};

class Cycler final : public Object, public std::enable_shared_from_this<Cycler> {
 public:
  explicit Cycler(List items) : items_(std::move(items)) {
    if (items_.empty()) fault("a cycler needs at least one item");
  }

  std::string_view type_name() const override { return "Cycler"; }
  int depth() const override { return items_.depth() + 1; }

  std::optional<Value> attribute(const String& name) override {
    if (name.view() == "current") return items_[position_];
    const bool resets = name.view() == "reset";
    if (!resets && name.view() != "next") return std::nullopt;
    return make_function(
        [self = shared_from_this(), resets](Arguments&) {
          Value current = resets ? None{} : self->items_[self->position_];
          self->position_ = resets ? 0 : (self->position_ + 1) % self->items_.size();
          return current;
        },
        depth());
  }

 private:
  List items_;
  std::size_t position_ = 0;
};

class DictType final : public Object {
 public:
  std::string_view type_name() const override { return "type"; }
  bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override { return arguments.to_dict(); }

  std::optional<Value> attribute(const String& name) override {
    return name.view() == "fromkeys" ? find_attribute(Dict(), name) : std::nullopt;
  }
};

Value make_range(Arguments& arguments) {
  constexpr std::size_t kMaxRangeItems = 100'000;  // As in Jinja's sandbox.
  arguments.bind("start stop step");
  const Integer start = arguments.has(1) ? arguments[0].integer() : 0;
  const Integer stop = arguments[arguments.has(1) ? 1 : 0].integer();
  const Integer step = arguments.integer(2, 1);
  if (step == 0) fault("the step of a range cannot be zero");
  List range(List::Kind::range);
  for (Integer i = start; step > 0 ? i < stop : i > stop; i += step) {
    if (range.size() == kMaxRangeItems) {
      fail(ErrorKind::limit_exceeded, "a range has more than {} items", kMaxRangeItems);
    }
    range.push(i);
  }
  return range;
}

Value make_cycler(Arguments& arguments) {
  return ObjectPtr(std::make_shared<Cycler>(arguments.positional_tuple()));
}

Value make_joiner(Arguments& arguments) {
  arguments.bind("sep");
  const Value separator = arguments.get(0, String(", ", Origin::trusted));
  return make_function(
      [separator, used = false](Arguments&) mutable {
        return std::exchange(used, true) ? separator : String();
      },
      separator.depth());
}

Value raise_exception(Arguments& arguments) {
  arguments.bind("message");
  fault("{:.2000}", to_text(arguments[0]).view());
}

// Python's datetime.strftime(), for a time without a zone. C's does all but a few directives.
String format_time(const String& format, std::int64_t time) {
  const std::string_view text = format.view();
  String result;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t percent = std::min(text.find('%', at), text.size());
    result.append(format.slice(at, percent));
    const std::size_t letter = text.find_first_not_of("-_0^#EO", percent + 1);
    if (letter == std::string_view::npos || (text[letter] & 0x80) != 0) {
      at = std::min(letter, text.size());
      result.append(format.slice(percent, at));
      continue;
    }
    at = letter + 1;
    Budget::spend(at - percent);
    if (text[letter] == 'z' || text[letter] == 'Z') continue;
    result.append(text[letter] == 'f'   ? "000000"
                  : text[letter] == 's' ? integer_text(time)
                                        : format_utc(text.substr(percent, at - percent), time),
                  format.slice(percent, at).origin());
  }
  return result;
}

}  // namespace

std::optional<Value> Namespace::attribute(const String& name) {
  const Value* member = members_ ? members_->find(name) : nullptr;
  return member != nullptr ? std::optional(*member) : std::nullopt;
}

Loop::Loop(const List& source, int level, Statement& statement)
    : source_(source), level_(level), statement_(&statement) {
  if (!statement.condition) {
    items_ = source;
    tried_ = source.size();
  }
}

Loop::Statement& Loop::running() const {
  if (statement_ == nullptr) fault("the loop has ended");
  return *statement_;
}

bool Loop::has_item(std::size_t index) {
  while (index >= items_.size() && tried_ < source_.size()) {
    Value item = source_[tried_++];
    if (running().condition(item)) items_.push(std::move(item));
  }
  return index < items_.size();
}

std::size_t Loop::length() {
  has_item(SIZE_MAX);
  return items_.size();
}

std::optional<Value> Loop::advance() {
  return has_item(number_) ? std::optional(items_[number_++]) : std::nullopt;
}

std::optional<Value> Loop::attribute(const String& attribute_name) {
  const std::string_view name = attribute_name.view();
  if (name == "index0") return number_ - 1;
  if (name == "index") return number_;
  if (name == "first") return number_ == 1;
  if (name == "last") return !has_item(number_);
  if (name == "length") return length();
  if (name == "revindex0") return length() - number_;
  if (name == "revindex") return length() - number_ + 1;
  if (name == "depth0") return level_;
  if (name == "depth") return level_ + 1;
  if (name == "previtem") return number_ > 1 ? std::optional(items_[number_ - 2]) : std::nullopt;
  if (name == "nextitem") return has_item(number_) ? std::optional(items_[number_]) : std::nullopt;
  if (name == "cycle") {
    return make_function([index = number_ - 1](Arguments& arguments) {
      return arguments[index % std::max<std::size_t>(arguments.positional.size(), 1)];
    });
  }
  if (name != "changed") return std::nullopt;
  return make_function(
      [self = shared_from_this()](Arguments& arguments) -> Value {
        const Value current = arguments.positional_tuple();
        const auto last = std::exchange(self->running().last_changed, current);
        return !last || !equal(*last, current);
      },
      depth());
}

Value Loop::call(Arguments& arguments) {
  if (!running().recurse) fault("only a loop marked 'recursive' can be called");
  return running().recurse(arguments[0]);
}

Value make_function(std::function<Value(Arguments&)> body, int held_depth) {
  return ObjectPtr(std::make_shared<Function>(std::move(body), held_depth));
}

Globals::~Globals() {
  for (const auto& space : namespaces_) space->clear();
}

Value Globals::make_namespace(const Arguments& arguments) {
  // Most namespaces are short-lived. One that only this list still holds is freed at once.
  while (!namespaces_.empty() && namespaces_.back().use_count() == 1) namespaces_.pop_back();
  return ObjectPtr(namespaces_.emplace_back(std::make_shared<Namespace>(arguments.to_dict())));
}

std::optional<Value> Globals::find(std::string_view name) {
  if (name == "range") return make_function(make_range);
  if (name == "dict") return ObjectPtr(std::make_shared<DictType>());
  if (name == "cycler") return make_function(make_cycler);
  if (name == "joiner") return make_function(make_joiner);
  if (name == "raise_exception") return make_function(raise_exception);
  if (name == "namespace") {
    return make_function([this](Arguments& arguments) { return make_namespace(arguments); });
  }
  if (name != "strftime_now") return std::nullopt;
  return make_function([time = time_](Arguments& arguments) -> Value {
    arguments.bind("format");
    return format_time(arguments[0].string(), time);
  });
}

}  // namespace lockstep::jinja
