#include "chat/formatter.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_fields.h"
#include "base/log.h"
#include "chat/chat_template.h"
#include "chat/reply_rules.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

using text::jinja::Origin;

constexpr std::string_view kFallbackTemplate =
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content | trim }}\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}";
constexpr std::string_view kFallbackStop = "\nUser:";

std::vector<Token> encode_marked(const text::Tokenizer& tokenizer, const MarkedText& marked) {
  const std::string_view text = marked.str();
  std::vector<text::TextSpan> spans;
  std::size_t done = 0;
  for (const auto [begin, end] : marked.caller_ranges()) {
    spans.push_back({text.substr(done, begin - done), true});
    spans.push_back({text.substr(begin, end - begin), false});
    done = end;
  }
  spans.push_back({text.substr(done), true});
  return tokenizer.encode_spans(spans);
}

}  // namespace

struct Formatter::Parts {
  text::Tokenizer tokenizer;
  ChatTemplate chat;
  bool is_fallback;
  std::string reply_format = "generic";
};

Formatter::Formatter(text::Tokenizer tokenizer, std::optional<std::string_view> source) {
  const auto own = tokenizer.chat_templates().find("default");
  if (!source && own != tokenizer.chat_templates().end()) source = own->second;
  if (!source) {
    notify(LogLevel::warning,
           "the model has no chat template; using plain 'User:' and 'Assistant:' lines");
  }
  const std::string bos = tokenizer.adds_bos() ? "{{ bos_token }}" : "";
  ChatTemplate chat(source ? std::string(*source) : bos + std::string(kFallbackTemplate),
                    tokenizer.template_variables());
  parts_ = std::make_shared<Parts>(Parts{std::move(tokenizer), std::move(chat), !source});
}

Prompt Formatter::prepare(std::span<const Message> messages, const ChatOptions& options,
                          Params params) const {
  if (messages.empty()) fail(ErrorKind::invalid_argument, "there are no messages");
  if (!options.tools.empty()) fail(ErrorKind::unsupported, "tools are not supported");
  auto rules = std::make_shared<ReplyRules>();
  if (options.prefill_assistant && options.add_generation_prompt &&
      messages.back().role == "assistant") {
    rules->prefill = messages.back().content;
    messages = messages.first(messages.size() - 1);
  }
  Json variables = Json::object();
  if (!options.chat_template_kwargs.empty()) {
    variables = as_object(parse_json(options.chat_template_kwargs, "chat_template_kwargs"),
                          "chat_template_kwargs");
  }
  if (options.enable_thinking) variables.emplace("enable_thinking", *options.enable_thinking);
  const std::int64_t time =
      options.template_time ? *options.template_time : text::jinja::current_time();
  MarkedText text =
      parts_->chat.render({messages, {}, options.add_generation_prompt, &variables, time});
  if (options.reasoning_format != ReasoningFormat::none) {
    rules->reasoning_start = parts_->tokenizer.find("<think>");
    rules->reasoning_end = parts_->tokenizer.find("</think>");
    rules->starts_in_reasoning = trim_end(text.str()).ends_with("<think>");
  }
  text.append(rules->prefill, Origin::caller);
  if (parts_->is_fallback) params.stop.edit().emplace_back(kFallbackStop);
  return {text.str(), encode_marked(parts_->tokenizer, text), std::move(params), time,
          std::move(rules)};
}

const std::string& Formatter::source() const { return parts_->chat.source(); }
bool Formatter::is_fallback() const { return parts_->is_fallback; }
const std::string& Formatter::reply_format() const { return parts_->reply_format; }

}  // namespace lockstep::chat
