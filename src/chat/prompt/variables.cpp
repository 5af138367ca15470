// Clients know one name for the thinking switch and one scale of effort. Templates have several.

#include "chat/prompt/variables.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json_reader.h"
#include "base/log.h"

namespace lockstep::chat {
namespace {

/// The usual name, then Kimi K3's and Muse Glimmer's.
constexpr const char* kEffortNames[] = {"reasoning_effort", "thinking_effort",
                                        "reasoning_strength"};

/// In ascending order. The second is Hunyuan's.
constexpr std::string_view kEffortLevels[] = {"none",   "no_think", "minimal", "low",
                                              "medium", "high",     "xhigh",   "max"};

/// The levels by their distance from `level`. Of two that are as near, the higher comes first.
std::vector<std::string_view> levels_around(const std::string_view* level) {
  std::vector<std::string_view> levels = {*level};
  const auto* lower = level;
  for (const auto* higher = level + 1; levels.size() < std::size(kEffortLevels);) {
    if (higher != std::end(kEffortLevels)) levels.push_back(*higher++);
    if (lower != std::begin(kEffortLevels)) levels.push_back(*--lower);
  }
  return levels;
}

/// Replaces a standard level that the template refuses by the nearest one that it takes. Any other
/// value is left for the template to judge.
void fit_effort(Json& variables, const char* name, const ChatTemplate& chat) {
  const Json* given = optional_field(variables, name);
  if (given == nullptr || !given->is_string()) return;
  const auto* level = std::ranges::find(kEffortLevels, given->get_ref<const std::string&>());
  if (level == std::end(kEffortLevels)) return;
  const Message question[] = {{"user", "Why?"}};
  Json trial = variables;
  const auto renders = [&] {
    return !chat.try_render({.messages = question, .variables = &trial}, chat.dialect()).empty();
  };
  for (const std::string_view other : levels_around(level)) {
    trial[name] = other;
    if (!renders()) continue;
    if (other == *level) return;
    notify(LogLevel::warning, "the chat template has no effort '{}'; using '{}'", *level, other);
    variables = std::move(trial);
    return;
  }
  trial.erase(name);
  if (!renders()) return;
  notify(LogLevel::warning, "the chat template has no effort '{}'; using its default", *level);
  variables = std::move(trial);
}

}  // namespace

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
  const auto* effort =
      std::ranges::find_if(kEffortNames, [&](const char* one) { return chat.mentions(one); });
  if (effort == std::end(kEffortNames)) return variables;
  if (const Json* usual = optional_field(variables, kEffortNames[0])) {
    variables.emplace(*effort, Json(*usual));
  }
  fit_effort(variables, *effort, chat);
  return variables;
}

bool has_own_variables(const Json& variables) {
  for (const auto& variable : variables.items()) {
    const std::string& name = variable.key();
    const bool is_effort = std::ranges::count(kEffortNames, name) > 0;
    if (!is_effort && name != "enable_thinking" && name != "thinking") return true;
  }
  return false;
}

}  // namespace lockstep::chat
