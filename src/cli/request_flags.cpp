#include "cli/request_flags.h"

#include <nlohmann/json.hpp>

#include "base/json_fields.h"
#include "cli/engine_flags.h"
#include "cli/flags.h"
#include "cli/media_flags.h"
#include "cli/terminal/input.h"
#include "protocol/openai.h"
#include "sampling/param_table.h"

namespace lockstep::cli {
namespace {

/// Under its template's own system message, the default model often declines simple questions.
constexpr const char* kDefaultModelSystemPrompt = "You are a helpful assistant.";

std::optional<bool> parse_thinking_switch(std::string_view text) {
  const std::string_view choice = parse_choice(text, {"on", "off", "auto"});
  return choice == "auto" ? std::nullopt : std::optional(choice == "on");
}

/// Gives `apply` the text of the file that the flag names.
Apply from_file(Apply apply) {
  return [apply = std::move(apply)](const std::string& path) {
    apply(without_last_newline(read_nonempty_input(path)));
  };
}

}  // namespace

Flags RequestFlags::flags() {
  const Flags own = {
      {"--print-settings", "", "Show the sampler's settings and order on stderr",
       assign(print_settings, true)},
      {"--no-show-timings", "", "Show no statistics after an answer", assign(show_timings, false)},
  };
  return own + engine_and_request_flags() + session.flags();
}

Flags RequestFlags::engine_and_request_flags() {
  return engine_flags() + chat_flags() + parameter_flags() + drafter_flags(engine) +
         cache_flags(engine) + projector_flags(engine);
}

Flags RequestFlags::engine_flags() {
  Flags flags = model_flags(engine) + Flags{parallel_flag(engine)};
  for (Flag& flag : flags) {
    if (flag.names != model_flag(engine.model).names) continue;
    flag.apply = [this](const std::string& model) {
      engine.model = model;
      model_is_named_ = true;
    };
  }
  return flags;
}

Flags RequestFlags::chat_flags() {
  const Apply add_tools = [this](const std::string& json) {
    const std::vector<Tool> tools = protocol::read_tools(parse_json(json, "the list of tools"));
    chat.tools.insert(chat.tools.end(), tools.begin(), tools.end());
  };
  Flags flags = {
      {"-sys,--system-prompt,--system", "TEXT",
       fmt::format("The system message (default without -m: \"{}\")", kDefaultModelSystemPrompt),
       store(system_prompt)},
      {"-sysf,--system-prompt-file", "FILE", "The same, from a file",
       from_file(store(system_prompt))},
      chat_template_flag(engine.chat_template),
      {"--chat-template-kwargs", "JSON", "An object of more variables for the template",
       [this](const std::string& json) {
         as_object(parse_json(json, "the value"), "the value");
         chat.chat_template_kwargs = json;
       }},
      {"-rea,--reasoning", "MODE", "Whether the model thinks first: on, off or auto (default)",
       [this](const std::string& mode) { chat.enable_thinking = parse_thinking_switch(mode); }},
      {"--reasoning-format", "NAME",
       "auto (default) takes thinking out of the answer; none and deepseek-legacy leave it in",
       [this](const std::string& name) {
         chat.reasoning_format = protocol::reasoning_format_named(name);
       }},
      {"--tools", "JSON", "Functions that the model may call, as OpenAI's `tools`", add_tools},
      {"--tools-file", "FILE", "The same, from a file", from_file(add_tools)},
      {"--tool-choice", "CHOICE", "auto (default), none, required, or a function's name",
       [this](const std::string& choice) { protocol::set_tool_choice(chat, choice); }},
      {"--no-parallel-tool-calls", "", "Allow one call at most in an answer",
       assign(chat.parallel_tool_calls, false)},
      {"--reply-format", "FORMAT",
       "How the model writes calls: a name or a JSON description (default: from the template)",
       store(chat.reply_format)},
      {"--reply-format-file", "FILE", "The same, from a file", from_file(store(chat.reply_format))},
  };
  for (Flag& flag : flags) {
    flag.apply = [this, names = flag.names, apply = flag.apply](const std::string& value) {
      last_chat_flag = names.substr(names.rfind(',') + 1);
      apply(value);
    };
  }
  return in_group("Chat", std::move(flags));
}

Flags RequestFlags::parameter_flags() {
  Flags flags;
  for (const sampling::ParamFlag& flag : sampling::param_flags()) {
    const Apply apply = [this, &flag](const std::string& value) {
      sampling::apply_flag(flag, value, engine.defaults);
    };
    flags.push_back({flag.names, flag.value_name, flag.help, apply, std::string(flag.group)});
  }
  return flags;
}

void RequestFlags::check() const {
  session.check(engine);
  try {
    engine.defaults.validate();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

std::vector<Message> RequestFlags::opening_messages() const {
  if (!system_prompt && model_is_named_) return {};
  return {{.role = "system", .content = system_prompt.value_or(kDefaultModelSystemPrompt)}};
}

}  // namespace lockstep::cli
