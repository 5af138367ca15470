#include "server/prompts.h"

#include <algorithm>
#include <set>

#include "protocol/openai.h"
#include "protocol/request_json.h"
#include "sampling/param_table.h"

namespace lockstep::server {
namespace {

/// Turns a `tool_choice` of type allowed_tools into a plain one, and returns the names in it.
std::optional<std::set<std::string>> take_allowed_tools(Body& body) {
  const Json* given = optional_field(body.json(), "tool_choice");
  if (given == nullptr || text_in(*given, "type") != "allowed_tools") return std::nullopt;
  const Json choice = body.take("tool_choice");
  const Json& allowed = choice.contains("allowed_tools") ? choice["allowed_tools"] : choice;
  const std::string& mode = string_field(allowed, "mode");
  if (mode != "auto" && mode != "required") {
    fail(ErrorKind::invalid_argument, "tool_choice has the mode '{}'; expected auto or required",
         mode);
  }
  body.set("tool_choice", mode);
  std::set<std::string> names;
  for (Tool& tool : protocol::read_tools(required_field(allowed, "tools"))) {
    names.insert(std::move(tool.name));
  }
  return names;
}

void keep_tools(std::vector<Tool>& tools, std::set<std::string> names) {
  std::erase_if(tools, [&](const Tool& tool) { return !names.contains(tool.name); });
  for (const Tool& tool : tools) names.erase(tool.name);
  if (names.empty()) return;
  fail(ErrorKind::invalid_argument, "tool_choice allows '{}', which is not among the tools",
       *names.begin());
}

void refuse_other_modalities(Body& body) {
  body.refuse({"audio", "web_search_options", "function_call"});
  const Json modalities = body.take("modalities");
  if (modalities.empty() || modalities == Json::array({"text"})) return;
  fail(ErrorKind::unsupported, "modalities is {:.100}; only text is supported",
       dump_json(modalities));
}

bool is_system_message(const Message& message) {
  return message.role == "system" || message.role == "developer";
}

Prompt read_prompt(const Json& prompt, const Tokenizer& tokenizer) {
  if (prompt.is_array()) return read_mixed_tokens(prompt, "prompt", tokenizer);
  return protocol::read_text_prompt(prompt);
}

}  // namespace

Request take_chat(Call& call, const Delivery& delivery) {
  const ServiceOptions& defaults = call.context.options;
  refuse_other_modalities(call.body);
  const auto allowed_tools = take_allowed_tools(call.body);
  Params params = sampling::params_from_json(call.body.json(), protocol::request_fields());
  auto [messages, options] = protocol::read_request(call.body.json(), params, defaults.chat);
  call.body = {};

  if (!options.template_time) options.template_time = call.request.time;
  if (allowed_tools) keep_tools(options.tools, *allowed_tools);
  if (!messages.empty() && std::none_of(messages.begin(), messages.end(), is_system_message)) {
    messages.insert(messages.begin(), defaults.opening_messages.begin(),
                    defaults.opening_messages.end());
  }
  // A whole reply is the sum of its deltas, and that format differs in streams alone.
  if (!delivery.stream && options.reasoning_format == ReasoningFormat::deepseek_legacy) {
    options.reasoning_format = ReasoningFormat::automatic;
  }
  return {Conversation{std::move(messages), std::move(options)}, std::move(params)};
}

void require_one_choice(const Call& call, Params& params) {
  if (params.n_choices > 1) {
    fail(ErrorKind::unsupported, "n is {}, but {:.100} gives one choice", *params.n_choices,
         call.request.path);
  }
  params.n_choices = 1;
}

std::size_t count_chat_tokens(Call& call) {
  const Request request = take_chat(call, Delivery(call));
  return call.context.engine().pin(request.prompt, request.params).prompt.size();
}

std::vector<Prompt> take_prompts(Call& call) {
  const Tokenizer& tokenizer = call.context.tokenizer();
  const Json given = call.body.take_required("prompt");
  const auto is_number = [](const Json& item) { return item.is_number(); };
  if (!given.is_array() || given.empty() || std::any_of(given.begin(), given.end(), is_number)) {
    return {read_prompt(given, tokenizer)};
  }
  if (given.size() > kMaxChoices) {
    fail(ErrorKind::limit_exceeded, "the request has {} prompts; the limit is {}", given.size(),
         kMaxChoices);
  }
  std::vector<Prompt> prompts;
  for_each_item(given, "prompt",
                [&](const Json& item) { prompts.push_back(read_prompt(item, tokenizer)); });
  return prompts;
}

Params take_params(Body& body) {
  skip_template_time(body);
  const Json format = body.take("response_format");
  Params params = sampling::params_from_json(body.json());
  if (!format.is_null()) protocol::read_response_format(format, params);
  return params;
}

std::vector<Token> read_mixed_tokens(const Json& list, std::string_view name,
                                     const Tokenizer& tokenizer, TokenizeOptions options) {
  std::vector<Token> tokens;
  for_each_item(list, name, [&](const Json& item) {
    if (item.is_string()) {
      const std::vector<Token> more = tokenizer.tokenize(as_string(item, name), options);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else if (item.is_number_unsigned() &&
               item.get<std::uint64_t>() <= std::numeric_limits<Token>::max()) {
      tokens.push_back(item.get<Token>());
    } else {
      fail(ErrorKind::invalid_argument, "it is {:.40}; expected a text or a token id",
           dump_json(item));
    }
    options.add_special = false;
  });
  return tokens;
}

}  // namespace lockstep::server
