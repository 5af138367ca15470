// Takes one conversation through the steps that formatter.h lists.

#include "chat/prompt/formatter.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "chat/prompt/placeholders.h"
#include "chat/prompt/reply_start.h"
#include "chat/prompt/tool_prompt.h"
#include "chat/prompt/toolset.h"
#include "chat/prompt/variables.h"
#include "chat/reply/known_formats.h"
#include "chat/reply/setup.h"
#include "chat/strings.h"
#include "chat/style/style.h"
#include "chat/trial.h"
#include "tokenizer/passage_cache.h"

namespace lockstep::chat {

/// A template, and how the model replies to it.
struct StyledTemplate {
  StyledTemplate(std::string source, const tokenizer::Tokenizer& tokenizer)
      : chat(std::move(source), tokenizer.template_variables()),
        style(find_reply_style(chat, tokenizer)) {}

  ChatTemplate chat;
  ReplyStyle style;
};

namespace {

constexpr std::string_view kFallbackTemplate =
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content | trim }}\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}";
constexpr std::string_view kFallbackStop = "\nUser:";

std::string fallback_template(const tokenizer::Tokenizer& tokenizer) {
  return (tokenizer.adds_bos() ? "{{ bos_token }}" : "") + std::string(kFallbackTemplate);
}

ReplyFormat choose_format(const ReplyStyle& style, const ChatOptions& options,
                          const Params& params) {
  const std::string_view given = trim(options.reply_format);
  ReplyFormat format = given.empty() ? style.format : format_from_text(given);
  if (given.empty() && style.replaces_own_format && !options.tools.empty()) {
    notify(LogLevel::warning,
           "the chat template's own way of writing calls is not understood, so the model is asked "
           "for the generic one; describe it in reply_format");
  }
  if (!format.reasoning) format.reasoning = style.format.reasoning;
  const std::string_view start = trim(*params.reasoning_budget_start_tag);
  const std::vector<std::string>& ends = params.reasoning_budget_end_tags;
  if (!start.empty() && !ends.empty() && !trim(ends.front()).empty()) {
    format.reasoning = {std::string(start), std::string(trim(ends.front()))};
  }
  return format;
}

/// K2 Horizon's template opens the thinking with another tag for each level of effort.
void follow_opened_tags(const MarkedText& prompt, const ReplyStyle& style, ReplyFormat& format) {
  const std::optional<ReasoningTags>& own = style.format.reasoning;
  if (!own || format.reasoning.value().start != own->start) return;
  for (const ReasoningTags& tags : known_reasoning_tags()) {
    if (tags.start != own->start && ends_with_tag(prompt, tags.start)) format.reasoning = tags;
  }
}

/// A call that a limit cut short comes back in the history, and templates need an object.
void repair_arguments(std::vector<Message>& messages) {
  for (Message& message : messages) {
    for (ToolCall& call : message.tool_calls) {
      if (trim(call.arguments).empty()) continue;
      std::optional<Json> arguments = try_parse_json(call.arguments);
      // Some clients encode the object twice.
      if (arguments && arguments->is_string()) {
        call.arguments = arguments->get<std::string>();
        arguments = try_parse_json(call.arguments);
      }
      if (arguments && arguments->is_object()) continue;
      notify(
          LogLevel::warning,
          "the arguments of an earlier call to '{:.300}' are no JSON object; the model sees {{}}",
          call.name);
      call.arguments = "{}";
    }
  }
}

std::vector<Token> encode_marked(const tokenizer::Tokenizer& tokenizer, const MarkedText& marked,
                                 tokenizer::TokenBudget* budget, tokenizer::PassageStore store) {
  const std::string_view text = marked.str();
  std::vector<tokenizer::TextSpan> spans;
  std::size_t done = 0;
  for (const auto [begin, end] : marked.caller_ranges()) {
    spans.push_back({text.substr(done, begin - done), true});
    spans.push_back({text.substr(begin, end - begin), false});
    done = end;
  }
  spans.push_back({text.substr(done), true});
  return tokenizer.encode_spans(spans, budget, store);
}

/// The text before item `i`, or after the last, with the words that its neighbours bring.
MarkedText with_wordings(const MediaSplit& split, std::size_t i) {
  MarkedText text;
  if (i > 0) text.append(split.wordings[i - 1].after, jinja::Origin::trusted);
  text.append(split.texts[i]);
  if (i < split.wordings.size()) text.append(split.wordings[i].before, jinja::Origin::trusted);
  return text;
}

Prompt encode_prompt(const tokenizer::Tokenizer& tokenizer, std::string_view chat_template,
                     const MediaSplit& split, tokenizer::TokenBudget* budget,
                     tokenizer::PassageStore store) {
  Prompt prompt;
  for (std::size_t i = 0; i < split.texts.size(); ++i) {
    if (i > 0) {
      prompt.text += kMediaMarker;
      prompt.media.push_back({split.media[i - 1], prompt.tokens.size()});
    }
    const std::vector<Token> tokens =
        split.media.empty() ? encode_marked(tokenizer, split.texts[i], budget, store)
                            : encode_marked(tokenizer, with_wordings(split, i), budget, store);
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
  StyledTemplate usual;
  std::optional<StyledTemplate> for_tools;
  std::optional<StyledTemplate> for_media;
  mutable tokenizer::PassageCache passages;
  grammar::ToolSchemas tool_schemas;

  const StyledTemplate& template_for(bool has_tools, bool has_media) const {
    if (has_tools && for_tools) return *for_tools;
    return has_media && for_media ? *for_media : usual;
  }
};

Formatter::Formatter(tokenizer::Tokenizer tokenizer, std::optional<std::string_view> source) {
  const tokenizer::ChatTemplates& own = tokenizer.chat_templates();
  std::optional<StyledTemplate> for_tools;
  if (!source && own.contains("tool_use")) for_tools.emplace(own.at("tool_use"), tokenizer);
  std::optional<StyledTemplate> for_media;
  if (const auto found = own.find(tokenizer::kMediaTemplate); !source && found != own.end()) {
    // A fault in this one must not stop a chat of text alone.
    for_media = unless_refused([&] { return StyledTemplate(found->second, tokenizer); });
  }
  if (!source && own.contains("default")) source = own.at("default");
  StyledTemplate usual(source ? std::string(*source) : fallback_template(tokenizer), tokenizer);
  // The generic format needs no template for tools, and such a template may demand some.
  if (for_tools && for_tools->style.format.name == kGenericFormat) for_tools.reset();
  parts_.reset(new Parts{std::move(tokenizer), !source, std::move(usual), std::move(for_tools),
                         std::move(for_media)});
}

Prompt Formatter::prepare(std::span<const Message> messages, ChatOptions options, Params params,
                          tokenizer::TokenBudget* budget, std::optional<std::string_view> tenant,
                          const WordingOf& wording_of) const {
  if (messages.empty()) fail(ErrorKind::invalid_argument, "there are no messages");
  check_tools(options);
  Toolset tools = prepare_tools(options.tools, parts_->tool_schemas, tenant.value_or(""));
  options.tools = std::move(tools.enforced);
  const std::optional<Message> prefill = take_prefill(messages, options);
  MediaPlaceholders attachments;
  std::vector<Message> shown = attachments.insert_into(messages, wording_of);
  const StyledTemplate& styled =
      parts_->template_for(!options.tools.empty(), attachments.has_parts());
  const ChatTemplate& chat = styled.chat;
  const Json variables = template_variables(options, chat);
  const ReplyStyle style = !options.tools.empty() && has_own_variables(variables)
                               ? find_reply_style(chat, parts_->tokenizer, &variables)
                               : styled.style;
  ReplyFormat format = choose_format(style, options, params);
  const std::int64_t time = options.template_time ? *options.template_time : jinja::current_time();

  const auto instructs = [](const Message& message) { return is_instruction(message.role); };
  if (options.system_prompt && std::none_of(shown.begin(), shown.end(), instructs)) {
    shown.insert(shown.begin(), {.role = "system", .content = *options.system_prompt});
  }
  repair_arguments(shown);
  MarkedText text = render_with_tools(
      chat, format,
      {shown, tools.shown, options.add_generation_prompt, &variables, time, &attachments});
  follow_opened_tags(text, style, format);
  const bool skip_thinking = options.enable_thinking == false && style.thinks &&
                             !chat.mentions("enable_thinking") && options.add_generation_prompt;
  ReplyStart start = start_reply(text, format, skip_thinking);
  if (prefill) {
    start = continue_reply(text, format, start, *prefill, [&](const Message& turn) {
      shown.push_back(turn);
      return render_with_tools(chat, format,
                               {shown, tools.shown, false, &variables, time, &attachments});
    });
  }

  if (parts_->is_fallback) {
    notify(LogLevel::warning,
           "the model has no chat template; using plain 'User:' and 'Assistant:' lines");
    params.stop.edit().emplace_back(kFallbackStop);
  }
  const tokenizer::PassageStore store = {tenant ? &parts_->passages : nullptr, tenant.value_or("")};
  Prompt prompt = encode_prompt(parts_->tokenizer, chat.source(),
                                attachments.split(std::move(text)), budget, store);
  prompt.params = std::move(params);
  prompt.template_time = time;
  set_up_reply(prompt, std::move(format), start, options, parts_->tokenizer);
  return prompt;
}

std::size_t Formatter::release_memory() const {
  return parts_->passages.release_memory() + parts_->tool_schemas.release_memory();
}

const std::string& Formatter::source() const { return parts_->usual.chat.source(); }

bool Formatter::is_fallback() const { return parts_->is_fallback; }

bool Formatter::thinks() const { return parts_->usual.style.thinks; }

const std::string& Formatter::reply_format() const {
  return (parts_->for_tools ? *parts_->for_tools : parts_->usual).style.format.name;
}

}  // namespace lockstep::chat
