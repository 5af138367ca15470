// Fills the slots of a format's markup with the names and arguments of calls.

#include "chat/reply/writer.h"

#include <functional>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "chat/prompt/template_context.h"

namespace lockstep::chat {
namespace {

class CallWriter {
 public:
  explicit CallWriter(const ReplyFormat& format) : format_(format) {}

  jinja::MarkedText write(std::span<const ToolCall> calls) {
    fill(format_.spellings.front().section, [&](const MarkupPart&) {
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

  void fill(const Markup& form, const std::function<void(const MarkupPart&)>& write_slot = {}) {
    for (const MarkupPart& part : form) {
      if (part.kind == MarkupPart::Kind::word || part.kind == MarkupPart::Kind::gap) {
        markup(part.text);
      } else if (part.kind != MarkupPart::Kind::optional_begin &&
                 part.kind != MarkupPart::Kind::optional_end) {
        write_slot(part);
      }
    }
  }

  void write_call(const ToolCall& call, std::size_t index) {
    fill(format_.spellings.front().call.front(), [&](const MarkupPart& part) {
      const MarkupPart::Kind slot = part.kind;
      if (slot == MarkupPart::Kind::name || slot == MarkupPart::Kind::name_again) {
        return data(call.name);
      }
      if (slot == MarkupPart::Kind::id) return data(make_call_id(hash_text(call.id)));
      if (slot == MarkupPart::Kind::index) return data(std::to_string(index));
      const Json arguments = arguments_of(call);
      format_.parameter.empty() ? write_value(arguments) : write_parameters(arguments);
    });
  }

  /// `members` is an array only where values nest as elements.
  void write_parameters(const Json& members) {
    for (auto item = members.begin(); item != members.end(); ++item) {
      if (item != members.begin()) fill(format_.parameter_separator);
      fill(format_.parameter, [&](const MarkupPart& slot) {
        if (slot.kind == MarkupPart::Kind::value) return write_parameter_value(*item);
        if (slot.text == kTypeSlot) return markup(item->type_name());
        if (slot.kind == MarkupPart::Kind::is_string) {
          return markup(item->is_string() ? "true" : "false");
        }
        data(members.is_array() ? format_.array_item : item.key());
      });
    }
  }

  void write_parameter_value(const Json& value) {
    if (value.is_structured() && !format_.array_item.empty()) return write_parameters(value);
    if (!value.is_string() || !format_.raw_strings) return write_value(value);
    const auto& text = value.get_ref<const std::string&>();
    const bool wraps = format_.cdata && text.find_first_of("<&\n") != std::string::npos;
    data(wraps ? std::string(kCdataStart).append(text).append(kCdataEnd) : text);
  }

  void write_value(const Json& value) {
    if (value.is_structured()) return write_container(value);
    if (value.is_string() && !format_.string_delimiter.empty()) {
      markup(format_.string_delimiter);
      data(value.get<std::string>());
      return markup(format_.string_delimiter);
    }
    const bool is_python = format_.is_python();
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
