#include "chat/prompt/formatter.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_reader.h"
#include "base/log.h"
#include "chat/prompt/placeholders.h"
#include "chat/prompt/tool_prompt.h"
#include "chat/reply/format.h"
#include "chat/reply/setup.h"
#include "chat/strings.h"

namespace lockstep::chat {

/// A template, and how the model replies to it.
struct Style {
  Style(std::string source, const tokenizer::Tokenizer& tokenizer)
      : chat(std::move(source), tokenizer.template_variables()) {
    const std::string evidence = chat.source() + sample_call(chat);
    format = recognise_format(evidence);
    thinks = format.reasoning.has_value();
    for (const ReasoningTags& tags : known_reasoning_tags()) {
      if (thinks || !contains(evidence, tags.end)) continue;
      format.reasoning = tags;
      thinks = true;
    }
    // Some models think although their template never says so.
    for (const ReasoningTags& tags : known_reasoning_tags()) {
      if (!format.reasoning && tokenizer.find(tags.end)) format.reasoning = tags;
    }
  }

  ChatTemplate chat;
  ReplyFormat format;
  bool thinks = false;  // The template itself has the reasoning tags.
};

namespace {

constexpr std::string_view kFallbackTemplate =
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content | trim }}\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}";
constexpr std::string_view kFallbackStop = "\nUser:";

std::string fallback_template(const tokenizer::Tokenizer& tokenizer) {
  return (tokenizer.adds_bos() ? "{{ bos_token }}" : "") + std::string(kFallbackTemplate);
}

ReplyFormat choose_format(const Style& style, const ChatOptions& options, const Params& params) {
  const std::string_view given = trim(options.reply_format);
  ReplyFormat format = given.empty() ? style.format : format_from_text(given);
  if (!format.reasoning) format.reasoning = style.format.reasoning;
  const std::string_view start = trim(*params.reasoning_budget_start_tag);
  const std::vector<std::string>& ends = params.reasoning_budget_end_tags;
  if (!start.empty() && !ends.empty() && !trim(ends.front()).empty()) {
    format.reasoning = {std::string(start), std::string(trim(ends.front()))};
  }
  return format;
}

/// Also lets the caller's variables give `options` its thinking switch.
Json template_variables(ChatOptions& options, const ChatTemplate& chat) {
  constexpr std::string_view name = "chat_template_kwargs";
  Json variables = Json::object();
  if (!options.chat_template_kwargs.empty()) {
    variables = JsonReader::parse(options.chat_template_kwargs, std::string(name)).object();
  }
  for (const char* reserved : {"messages", "tools", "add_generation_prompt"}) {
    if (!variables.contains(reserved)) continue;
    fail(ErrorKind::invalid_argument, "{} cannot set '{}'; give it in the request", name, reserved);
  }
  if (!options.enable_thinking) {
    options.enable_thinking =
        JsonReader(variables, std::string(name))["enable_thinking"].optional<bool>();
  }
  if (options.enable_thinking) {
    variables["enable_thinking"] = *options.enable_thinking;
    // DeepSeek's templates have their own name for it.
    if (!chat.mentions("enable_thinking")) variables.emplace("thinking", *options.enable_thinking);
  }
  return variables;
}

/// Takes the message that is to be continued, if any, off the end.
const Message* take_prefill(std::span<const Message>& messages, const ChatOptions& options) {
  const Message& last = messages.back();
  if (last.role != "assistant" || !last.tool_calls.empty() || !options.prefill_assistant ||
      !options.add_generation_prompt) {
    return nullptr;
  }
  messages = messages.first(messages.size() - 1);
  if (!messages.empty() && messages.back().role == "assistant") {
    fail(ErrorKind::invalid_argument,
         "the last two messages are both the assistant's; only one can be continued");
  }
  if (!last.attachments.empty()) {
    fail(ErrorKind::invalid_argument,
         "the assistant's last message cannot be continued, since it has attachments");
  }
  return &last;
}

std::vector<Token> encode_marked(const tokenizer::Tokenizer& tokenizer, const MarkedText& marked,
                                 tokenizer::TokenBudget* budget) {
  const std::string_view text = marked.str();
  std::vector<tokenizer::TextSpan> spans;
  std::size_t done = 0;
  for (const auto [begin, end] : marked.caller_ranges()) {
    spans.push_back({text.substr(done, begin - done), true});
    spans.push_back({text.substr(begin, end - begin), false});
    done = end;
  }
  spans.push_back({text.substr(done), true});
  return tokenizer.encode_spans(spans, budget);
}

Prompt encode_prompt(const tokenizer::Tokenizer& tokenizer, std::string_view chat_template,
                     const MediaSplit& split, tokenizer::TokenBudget* budget) {
  Prompt prompt;
  for (std::size_t i = 0; i < split.texts.size(); ++i) {
    if (i > 0) {
      prompt.text += kMediaMarker;
      prompt.media.push_back({split.media[i - 1], prompt.tokens.size()});
    }
    const std::vector<Token> tokens = encode_marked(tokenizer, split.texts[i], budget);
    const std::optional<Token> bos = i == 0 ? tokenizer.chat_bos(chat_template) : std::nullopt;
    if (bos && (tokens.empty() || tokens.front() != *bos)) prompt.tokens.push_back(*bos);
    prompt.text += split.texts[i].str();
    prompt.tokens.insert(prompt.tokens.end(), tokens.begin(), tokens.end());
  }
  return prompt;
}

}  // namespace

struct Formatter::Parts {
  tokenizer::Tokenizer tokenizer;
  bool is_fallback;
  Style usual;
  std::optional<Style> for_tools;
};

Formatter::Formatter(tokenizer::Tokenizer tokenizer, std::optional<std::string_view> source) {
  const tokenizer::ChatTemplates& own = tokenizer.chat_templates();
  std::optional<Style> for_tools;
  if (!source && own.contains("tool_use")) for_tools.emplace(own.at("tool_use"), tokenizer);
  if (!source && own.contains("default")) source = own.at("default");
  Style usual(source ? std::string(*source) : fallback_template(tokenizer), tokenizer);
  // The generic format needs no template for tools, and such a template may demand some.
  if (for_tools && for_tools->format.name == kGenericFormat) for_tools.reset();
  parts_ = std::make_shared<Parts>(
      Parts{std::move(tokenizer), !source, std::move(usual), std::move(for_tools)});
}

Prompt Formatter::prepare(std::span<const Message> messages, ChatOptions options, Params params,
                          tokenizer::TokenBudget* budget) const {
  if (messages.empty()) fail(ErrorKind::invalid_argument, "there are no messages");
  check_tools(options);
  const Style& style =
      parts_->for_tools && !options.tools.empty() ? *parts_->for_tools : parts_->usual;
  ReplyFormat format = choose_format(style, options, params);
  const Json variables = template_variables(options, style.chat);
  const Message* prefill = take_prefill(messages, options);
  const std::int64_t time = options.template_time ? *options.template_time : jinja::current_time();

  MediaPlaceholders attachments;
  std::vector<Message> shown = attachments.insert_into(messages);
  const auto instructs = [](const Message& message) { return is_instruction(message.role); };
  if (options.system_prompt && std::none_of(shown.begin(), shown.end(), instructs)) {
    shown.insert(shown.begin(), {.role = "system", .content = *options.system_prompt});
  }
  MarkedText text =
      render_with_tools(style.chat, format, std::move(shown),
                        {{}, options.tools, options.add_generation_prompt, &variables, time});
  const bool skip_thinking = options.enable_thinking == false && style.thinks &&
                             !style.chat.mentions("enable_thinking") &&
                             options.add_generation_prompt;
  const ReplyStart start = start_reply(text, format, skip_thinking, prefill);

  if (parts_->is_fallback) {
    notify(LogLevel::warning,
           "the model has no chat template; using plain 'User:' and 'Assistant:' lines");
    params.stop.edit().emplace_back(kFallbackStop);
  }
  Prompt prompt = encode_prompt(parts_->tokenizer, style.chat.source(),
                                attachments.split(std::move(text)), budget);
  prompt.params = std::move(params);
  prompt.template_time = time;
  set_up_reply(prompt, std::move(format), start, options, parts_->tokenizer);
  return prompt;
}

const std::string& Formatter::source() const { return parts_->usual.chat.source(); }

bool Formatter::is_fallback() const { return parts_->is_fallback; }

const std::string& Formatter::reply_format() const {
  return (parts_->for_tools ? *parts_->for_tools : parts_->usual).format.name;
}

}  // namespace lockstep::chat
