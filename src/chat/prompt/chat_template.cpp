// Gives a template its variables, and checks that it has shown every message.

#include "chat/prompt/chat_template.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "base/calendar.h"
#include "base/error.h"
#include "base/log.h"
#include "chat/prompt/media_parts.h"
#include "chat/prompt/placeholders.h"
#include "chat/trial.h"

namespace lockstep::chat {
namespace {

/// Templates build control tokens from these, as in '<|' + role + '|>'.
constexpr std::string_view kTrustedRoles[] = {"system", "developer", "user",    "assistant",
                                              "tool",   "function",  "ipython", "observation"};

constexpr jinja::Limits kTrialLimits = {.steps = 10'000'000};

bool is_dialogue(const Message& message) {
  return message.role == "user" || message.role == "assistant";
}

}  // namespace

ChatTemplate::ChatTemplate(std::string source, std::map<std::string, std::string> tokens)
    : source_(std::move(source)), template_(source_), tokens_(std::move(tokens)) {
  dialect_ = probe_dialect(*this);
}

MarkedText ChatTemplate::render(const TemplateInput& input, Dialect dialect) const {
  while (true) {
    MarkedText text = render_with_media(input, dialect);
    const std::optional<std::size_t> dropped = first_dropped(input, dialect, text);
    if (!dropped) return text;
    // Mistral Nemo's template shows the system text only while the last message is the user's.
    const std::string& role = input.messages[*dropped].role;
    if (is_instruction(role) && std::exchange(dialect.has_system_role, false)) continue;
    fail(ErrorKind::invalid_argument,
         "the chat template would leave out messages[{}]: it has no place for the role '{}' there",
         *dropped, role);
  }
}

std::string ChatTemplate::try_render(const TemplateInput& input, const Dialect& dialect) const {
  const auto trial = [&] {
    return render(input, messages_variable(input.messages, dialect), dialect, kTrialLimits).str();
  };
  return unless_refused(trial).value_or("");
}

// Some templates take parts from the user alone, and others take none. An item that is no part
// stays in its message's text.
MarkedText ChatTemplate::render_with_media(const TemplateInput& input,
                                           const Dialect& dialect) const {
  Json messages = messages_variable(input.messages, dialect);
  if (input.media != nullptr && input.media->has_parts()) {
    for (const bool only_user : {false, true}) {
      MediaParts parts(*input.media);
      Json split = messages;
      parts.split_content(split, only_user);
      const auto text =
          unless_refused([&] { return render(input, std::move(split), dialect, {}); });
      if (!text) continue;
      std::optional<MarkedText> restored = parts.restore(*text);
      if (!restored) continue;
      if (parts.has_words() && !dialect.shows_words) {
        notify(LogLevel::warning,
               "the chat template leaves out the text beside an image or a sound");
      }
      return std::move(*restored);
    }
  }
  return render(input, std::move(messages), dialect, {});
}

MarkedText ChatTemplate::render(const TemplateInput& input, Json messages, const Dialect& dialect,
                                const jinja::Limits& limits) const {
  Json context = input.variables != nullptr ? *input.variables : Json::object();
  for (const auto& [name, spelling] : tokens_) context.emplace(name, spelling);
  context["messages"] = std::move(messages);
  context["add_generation_prompt"] = input.add_generation_prompt;
  if (!input.tools.empty()) context["tools"] = tools_variable(input.tools, dialect);
  if (!dialect.omits_nulls) {
    context.emplace("tools", nullptr);
    context.emplace("documents", nullptr);
  }
  if (dialect.wants_functions) {
    context.emplace("functions", dump_json(tools_variable(input.tools, dialect), 2));
    // The time of day would keep every prompt out of the cache.
    context.emplace("datetime", format_utc("%b %d %Y", input.time));
  }

  const auto trusts = [&](std::string_view key, int depth, std::string_view text) {
    if (depth == 2 && key == "role") return std::ranges::count(kTrustedRoles, text) > 0;
    const auto token = depth == 0 ? tokens_.find(std::string(key)) : tokens_.end();
    return token != tokens_.end() && token->second == text;
  };
  return template_.render(context, {.time = input.time,
                                    .trusts = trusts,
                                    .limits = limits,
                                    .assigns_into_dicts = dialect.assigns_into_messages});
}

// Many templates skip a role that they do not know, or a system message that is not the first.
// Searching the prompt for the real texts would miss those that are trimmed, escaped or repeated.
std::optional<std::size_t> ChatTemplate::first_dropped(TemplateInput input, const Dialect& dialect,
                                                       const MarkedText& prompt) const {
  const std::span<const Message> real = input.messages;
  if (std::ranges::all_of(real, is_dialogue)) return std::nullopt;
  Placeholders placeholders;
  std::vector<Message> trial(real.begin(), real.end());
  for (std::size_t i = 0; i < real.size(); ++i) {
    if (!real[i].content.empty()) trial[i].content = placeholders.text_for(i);
  }
  input.messages = trial;
  input.tools = input.tools.first(std::min<std::size_t>(input.tools.size(), 1));  // For speed.
  const std::string text = try_render(input, dialect);
  if (text.empty() && !prompt.empty()) return std::nullopt;  // It refuses the placeholders.
  std::vector<bool> found(real.size());
  for (const Placeholders::Found& place : placeholders.find_in(text)) found[place.index] = true;
  for (std::size_t i = 0; i < real.size(); ++i) {
    if (!found[i] && !real[i].content.empty() && !is_dialogue(real[i])) return i;
  }
  return std::nullopt;
}

}  // namespace lockstep::chat
