#include "chat/reply/call_writer.h"

#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "chat/prompt/template_context.h"
#include "chat/reply/call_id.h"

namespace lockstep::chat {
namespace {

class CallWriter {
 public:
  explicit CallWriter(const ReplyFormat& format) : format_(format) {}

  jinja::MarkedText write(std::span<const ToolCall> calls) {
    fill(format_.section, [&](Step::Kind) {
      for (std::size_t i = 0; i < calls.size(); ++i) {
        if (i > 0) fill(format_.call_separator);
        write_call(calls[i], i);
      }
    });
    return std::move(out_);
  }

 private:
  void markup(std::string_view text) { out_.append(text, jinja::Origin::trusted); }
  void data(std::string_view text) { out_.append(text, jinja::Origin::caller); }

  void fill(const Pattern& pattern, const std::function<void(Step::Kind)>& write_slot = {}) {
    for (const Step& step : pattern) {
      if (step.kind == Step::Kind::word || step.kind == Step::Kind::gap) {
        markup(step.text);
      } else if (step.kind != Step::Kind::optional_begin && step.kind != Step::Kind::optional_end) {
        write_slot(step.kind);
      }
    }
  }

  void write_call(const ToolCall& call, std::size_t index) {
    fill(format_.call.front(), [&](Step::Kind slot) {
      if (slot == Step::Kind::name) return data(call.name);
      if (slot == Step::Kind::id) return data(make_call_id(hash_text(call.id)));
      if (slot == Step::Kind::index) return data(std::to_string(index));
      const Json arguments = arguments_of(call);
      format_.parameter.empty() ? write_value(arguments) : write_parameters(arguments);
    });
  }

  void write_parameters(const Json& arguments) {
    for (auto item = arguments.begin(); item != arguments.end(); ++item) {
      if (item != arguments.begin()) fill(format_.parameter_separator);
      fill(format_.parameter, [&](Step::Kind slot) {
        if (slot == Step::Kind::key) return data(item.key());
        if (slot == Step::Kind::is_string) return markup(item->is_string() ? "true" : "false");
        if (format_.raw_strings && item->is_string()) return data(item->get<std::string>());
        write_value(*item);
      });
    }
  }

  void write_value(const Json& value) {
    if (value.is_structured()) return write_container(value);
    if (value.is_string() && !format_.string_delimiter.empty()) {
      markup(format_.string_delimiter);
      data(value.get<std::string>());
      return markup(format_.string_delimiter);
    }
    // Formats that allow Python's literals only tolerate them, unless their calls are Python.
    const bool is_python = format_.python_literals && !format_.raw_strings && !format_.bare_keys;
    if (is_python && value.is_boolean()) return data(value.get<bool>() ? "True" : "False");
    data(is_python && value.is_null() ? "None" : dump_json(value));
  }

  void write_container(const Json& value) {
    data(value.is_array() ? "[" : "{");
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) data(", ");
      if (value.is_object()) data((format_.bare_keys ? item.key() : dump_json(item.key())) + ": ");
      write_value(*item);
    }
    data(value.is_array() ? "]" : "}");
  }

  const ReplyFormat& format_;
  jinja::MarkedText out_;
};

}  // namespace

jinja::MarkedText write_calls(const ReplyFormat& format, std::span<const ToolCall> calls) {
  return CallWriter(format).write(calls);
}

}  // namespace lockstep::chat
