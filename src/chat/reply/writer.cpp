#include "chat/reply/writer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "chat/prompt/template_context.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

using jinja::MarkedText;
using jinja::Origin;

enum class ReasoningState { unopened, open, closed };

bool ends_with_tag(const MarkedText& prompt, std::string_view tag) {
  const std::string_view text = trim_end(prompt.str());
  return text.ends_with(tag) &&
         prompt.origin(text.size() - tag.size(), text.size()) == Origin::trusted;
}

ReasoningState state_at_end(const MarkedText& prompt, const ReplyFormat& format) {
  if (ends_with_tag(prompt, format.reasoning->start)) return ReasoningState::open;
  // In gpt-oss one tag ends every kind of block, the user's turn too.
  const bool is_telling = std::ranges::count(format.content_ends, format.reasoning->end) == 0;
  return is_telling && ends_with_tag(prompt, format.reasoning->end) ? ReasoningState::closed
                                                                    : ReasoningState::unopened;
}

MarkedText write_prefill(const Message& message, const ReplyFormat& format, ReasoningState state) {
  MarkedText text;
  if (!message.reasoning_content.empty()) {
    if (state == ReasoningState::closed) {
      fail(ErrorKind::invalid_argument,
           "the assistant's last message has reasoning_content to continue, but {}",
           format.reasoning ? "thinking is off" : "the model does not think");
    }
    if (state == ReasoningState::unopened) text.append(format.reasoning->start, Origin::trusted);
    text.append(message.reasoning_content, Origin::caller);
    if (message.content.empty()) return text;
    text.append(format.reasoning->end, Origin::trusted);
    state = ReasoningState::closed;
  }
  if (state != ReasoningState::open && !message.content.empty() && !format.content_starts.empty()) {
    text.append(format.content_starts.front(), Origin::trusted);
  }
  text.append(message.content, Origin::caller);
  return text;
}

class CallWriter {
 public:
  explicit CallWriter(const ReplyFormat& format) : format_(format) {}

  jinja::MarkedText write(std::span<const ToolCall> calls) {
    fill(format_.section, [&](MarkupPart::Kind) {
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

  void fill(const Markup& form, const std::function<void(MarkupPart::Kind)>& write_slot = {}) {
    for (const MarkupPart& part : form) {
      if (part.kind == MarkupPart::Kind::word || part.kind == MarkupPart::Kind::gap) {
        markup(part.text);
      } else if (part.kind != MarkupPart::Kind::optional_begin &&
                 part.kind != MarkupPart::Kind::optional_end) {
        write_slot(part.kind);
      }
    }
  }

  void write_call(const ToolCall& call, std::size_t index) {
    fill(format_.call.front(), [&](MarkupPart::Kind slot) {
      if (slot == MarkupPart::Kind::name || slot == MarkupPart::Kind::name_again) {
        return data(call.name);
      }
      if (slot == MarkupPart::Kind::id) return data(make_call_id(hash_text(call.id)));
      if (slot == MarkupPart::Kind::index) return data(std::to_string(index));
      const Json arguments = arguments_of(call);
      format_.parameter.empty() ? write_value(arguments) : write_parameters(arguments);
    });
  }

  void write_parameters(const Json& arguments) {
    for (auto item = arguments.begin(); item != arguments.end(); ++item) {
      if (item != arguments.begin()) fill(format_.parameter_separator);
      fill(format_.parameter, [&](MarkupPart::Kind slot) {
        if (slot == MarkupPart::Kind::key) return data(item.key());
        if (slot == MarkupPart::Kind::is_string)
          return markup(item->is_string() ? "true" : "false");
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

ReplyStart start_reply(MarkedText& prompt, const ReplyFormat& format, bool skip_thinking,
                       const Message* prefill) {
  ReasoningState state = format.reasoning ? state_at_end(prompt, format) : ReasoningState::closed;
  if (skip_thinking && state != ReasoningState::closed) {
    if (state == ReasoningState::unopened) prompt.append(format.reasoning->start, Origin::trusted);
    prompt.append(format.reasoning->end, Origin::trusted);
    state = ReasoningState::closed;
  }
  ReplyStart start = {.is_past_thinking = state == ReasoningState::closed};
  if (state == ReasoningState::open) start.opening = format.reasoning->start;
  if (prefill != nullptr) start.prefill = write_prefill(*prefill, format, state);
  prompt.append(start.prefill);
  return start;
}

jinja::MarkedText write_calls(const ReplyFormat& format, std::span<const ToolCall> calls) {
  return CallWriter(format).write(calls);
}

}  // namespace lockstep::chat
