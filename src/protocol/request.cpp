#include "protocol/request.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "base/strings.h"
#include "base/typed_errors.h"
#include "options/tables.h"
#include "options/tools.h"
#include "protocol/history/history.h"
#include "protocol/routes.h"
#include "protocol/vllm.h"

namespace lockstep::protocol {
namespace {

/// Finding a field takes time in proportion to their number.
constexpr std::size_t kMaxFields = 1024;
/// A value takes 16 bytes or more, and as few as two in the text.
constexpr std::size_t kMaxValues = std::size_t{1} << 22;

/// An estimate that is good enough for a limit, and takes no memory.
std::size_t count_values(std::string_view json) {
  std::size_t count = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char byte = json[at];
    if (byte == '\\') ++at;
    if (byte == '"') in_string = !in_string;
    if (!in_string && (byte == ',' || byte == '[' || byte == '{')) ++count;
  }
  return count;
}

/// The JSON text with U+FFFD for each escape that is half of a surrogate pair, if it has any.
std::optional<std::string> without_lone_surrogates(std::string_view json) {
  const auto is_half = [&](std::size_t at, std::string_view second_digits) {
    if (json.size() < at + 6) return false;
    const std::string_view escape = json.substr(at, 6);
    return escape.starts_with("\\u") && ascii_lower(escape[2]) == 'd' &&
           contains(second_digits, escape.substr(3, 1)) &&
           escape.find_first_not_of("0123456789abcdefABCDEF", 4) == std::string_view::npos;
  };
  std::optional<std::string> mended;
  for (std::size_t at = json.find('\\'); at < json.size(); at = json.find('\\', at + 2)) {
    if (!is_half(at, "89abcdefABCDEF")) continue;
    if (is_half(at, "89abAB") && is_half(at + 6, "cdefCDEF")) {
      at += 6;
      continue;
    }
    if (!mended) mended.emplace(json);
    mended->replace(at + 2, 4, "fffd");
  }
  return mended;
}

/// Whether the body has what a user cannot edit: earlier turns, items of the Responses API or
/// tools.
bool has_history(const Json& body) {
  const Json* messages = optional_field(body, "messages");
  const Json* items = optional_field(body, "input");
  return (messages != nullptr && messages->size() > 1) ||
         optional_field(body, "tools") != nullptr ||
         (items != nullptr && items->is_array() && !items->empty() && items->front().is_object());
}

/// An agent written in JavaScript may cut a tool's result between the halves of a character, and
/// then sends that half with every later turn.
Json parse_mending_history(std::string_view text) {
  if (const std::optional<std::string> mended = without_lone_surrogates(text)) {
    if (Json body = parse_json(*mended, "the request"); has_history(body)) {
      notify(LogLevel::warning, "reading half of a surrogate pair in the request as U+FFFD");
      return body;
    }
  }
  return parse_json(text, "the request");
}

void read_response_format(const JsonReader& format, Params& params) {
  if (format->empty() && (!format || format->is_object())) return;
  const JsonReader schema = (format["json_schema"] ? format["json_schema"] : format)["schema"];
  const std::string& type = format["type"].one_of({"json_schema", "json_object", "text"});
  if (type == "text") {
    if (schema) format["type"].reject("json_schema or json_object, since there is a schema");
  } else if (schema) {
    if (!params.json_schema->empty()) {
      fail(ErrorKind::invalid_argument, "both response_format and json_schema give a schema");
    }
    params.json_schema = dump_json(schema.json());
  } else if (params.json_schema->empty()) {
    if (type == "json_schema") {
      fail(ErrorKind::invalid_argument, "response_format lacks json_schema.schema");
    }
    params.json_schema = R"({"type":"object"})";
  }
}

/// Reads the parameters, which are the last fields of any request.
GenerationRequest finish_request(Prompt prompt, const JsonReader& body) {
  // A prompt has no template, but a client may send the same pinned values back on every route.
  body.ignore({"template_time"});
  GenerationRequest request{.params = options::read_params(body)};
  read_response_format(body["response_format"], request.params);
  read_vllm_fields(body, std::holds_alternative<Conversation>(prompt), request.params);
  body.warn_of_unread();
  request.prompts.push_back(std::move(prompt));
  return request;
}

/// `functions` and `function_call` are OpenAI's older names for `tools` and `tool_choice`.
void read_functions(const JsonReader& body, ChatOptions& chat) {
  if (!body["functions"]->empty()) {
    if (!body["tools"]->empty()) {
      fail(ErrorKind::invalid_argument, "the request has both functions and tools");
    }
    chat.tools = options::read_tools(body["functions"]);
    chat.parallel_tool_calls = false;  // The reply has room for one call.
  }
  if (const JsonReader choice = body["function_call"]; !choice->empty()) {
    const auto is_named = [&](const Tool& tool) { return tool.name == choice["name"].text(); };
    if (choice->is_object() && std::ranges::none_of(chat.tools, is_named)) {
      choice["name"].reject("the name of one of the functions");
    }
    const JsonReader renamed(Json{{"tool_choice", choice.json()}}, "function_call");
    choice.locate_errors([&] { options::table<ChatOptions>().read(renamed, chat); });
  }
}

}  // namespace

JsonReader parse_body(std::string_view text) {
  if (const std::size_t count = count_values(text); count > kMaxValues) {
    fail(ErrorKind::limit_exceeded, "the request has {} JSON values; the limit is {}", count,
         kMaxValues);
  }
  JsonReader body(parse_mending_history(text), "the request");
  check_field_count(body);
  return body;
}

void check_field_count(const JsonReader& object) {
  if (object.object().size() <= kMaxFields) return;
  fail(ErrorKind::limit_exceeded, "{} has {} fields; the limit is {}", object.path(),
       object->size(), kMaxFields);
}

GenerationRequest read_chat(const CallContext& call, std::vector<Message> messages,
                            const JsonReader& body) {
  body.refuse({"audio"});
  if (const JsonReader kinds = body["modalities"];
      !kinds->empty() && kinds.json() != Json::array({"text"})) {
    kinds.reject("only text", ErrorKind::unsupported);
  }
  Conversation conversation{std::move(messages), call.options.chat};
  if (call.template_time) conversation.options.template_time = call.template_time;
  options::table<ChatOptions>().read(body, conversation.options);
  read_functions(body, conversation.options);
  leave_out_provider_fields(body, {"web_search_options"}, !conversation.options.tools.empty());
  return finish_request(std::move(conversation), body);
}

GenerationRequest read_prompts(const JsonReader& body) {
  const JsonReader given = body["prompt"];
  const bool is_list = given->is_array() && !given->empty() &&
                       std::none_of(given->begin(), given->end(), std::mem_fn(&Json::is_number));
  if (!is_list) return finish_request(read_prompt(given), body);
  if (given->size() > kMaxChoices) {
    fail(ErrorKind::limit_exceeded, "the request has {} prompts; the limit is {}", given->size(),
         kMaxChoices);
  }
  GenerationRequest request = finish_request({}, body);
  request.prompts = given.map(read_prompt);
  return request;
}

GenerationRequest read_infill(const CallContext& call, const JsonReader& body) {
  if (!body->contains("input_prefix") && !body->contains("input_suffix")) {
    fail(ErrorKind::invalid_argument, "the request needs input_prefix or input_suffix");
  }
  const auto read_file = [](const JsonReader& file) {
    return Infill::File{file["filename"].text_or(), file["text"].text()};
  };
  Infill infill;
  infill.prefix = body["input_prefix"].text_or();
  infill.suffix = body["input_suffix"].text_or();
  infill.middle = body["prompt"].text_or();
  infill.context = body["input_extra"].map(read_file);
  infill.suffix_first = body["spm_infill"].get_or(call.options.spm_infill);
  return finish_request(std::move(infill), body);
}

void require_one_choice(Params& params, std::string_view route) {
  if (params.n_choices > 1) {
    fail(ErrorKind::unsupported, "n is {}, but {} gives one choice", *params.n_choices, route);
  }
  params.n_choices = 1;
}

Prompt read_prompt(const JsonReader& prompt) {
  if (prompt->is_object()) {
    MediaPrompt read;
    read.text = prompt["prompt_string"].text();
    read.media = prompt["multimodal_data"].map(read_media);
    return read.media.empty() ? Prompt(std::move(read.text)) : std::move(read);
  }
  if (!prompt->is_array()) return prompt.text();
  const bool has_text = std::any_of(prompt->begin(), prompt->end(), std::mem_fn(&Json::is_string));
  return has_text ? Prompt(read_mixed_prompt(prompt)) : prompt.tokens();
}

MixedPrompt read_mixed_prompt(const JsonReader& list) {
  MixedPrompt prompt;
  std::vector<Token>* run = nullptr;  // the last part, if that is a list of tokens
  for (std::size_t index = 0; index < list->size(); ++index) {
    const Json& item = list.json()[index];
    if (item.is_string()) {
      prompt.parts.emplace_back(item.get<std::string>());
      run = nullptr;
    } else if (item.is_number_unsigned() && std::in_range<Token>(item.get<std::uint64_t>())) {
      if (run == nullptr) run = &prompt.parts.emplace_back().emplace<std::vector<Token>>();
      run->push_back(item.get<Token>());
    } else {
      list.item(index).reject("a text or a token id");
    }
  }
  return prompt;
}

void leave_out_provider_fields(const JsonReader& body, JsonReader::Names names, bool has_tools) {
  if (!has_tools) body.refuse(names);
  for (const std::string_view name : names) {
    if (!body[name] || body[name].json() == Json::array()) continue;
    notify(LogLevel::warning, "leaving out {}, which is for a provider's own tools", name);
  }
}

}  // namespace lockstep::protocol

namespace lockstep {

Request Request::from_json(std::string_view json, const ChatOptions& chat_defaults) {
  return entry_point([&] {
    using namespace protocol;
    const JsonReader body = parse_body(json);
    const bool is_chat = body->contains("messages");
    if (is_chat && optional_field(body.json(), "prompt") != nullptr) {
      fail(ErrorKind::invalid_argument, "the request has both messages and a prompt");
    }
    const bool is_infill = body->contains("input_prefix") || body->contains("input_suffix");
    const options::ServiceOptions defaults{.chat = chat_defaults};
    const CallContext call{.options = defaults};
    read_delivery(call, body);  // only for its verdict, since the caller reads the answer itself
    GenerationRequest request = is_chat     ? read_chat_completion(call, body)
                                : is_infill ? read_infill(call, body)
                                            : read_prompts(body);
    if (request.prompts.size() > 1) {
      fail(ErrorKind::unsupported, "the request has {} prompts; outside a route it may have one",
           request.prompts.size());
    }
    return Request{std::move(request.prompts.front()), std::move(request.params)};
  });
}

}  // namespace lockstep
