#include "protocol/request.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/typed_errors.h"
#include "options/tables.h"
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

/// OpenAI's chat gives the data in an object, and the Responses API gives an image's as a string.
Media read_media_part(const JsonReader& part, std::string_view name, std::string_view inner_name) {
  if (part["file_id"]) part["file_id"].reject("a data URI", ErrorKind::unsupported);
  return read_media(part[name]->is_object() ? part[name][inner_name] : part[name]);
}

ToolCall read_tool_call(const JsonReader& call) {
  const JsonReader function = options::function_of(call);
  return {call["id"].text_or(), function["name"].text(), options::json_text(function["arguments"])};
}

}  // namespace

JsonReader parse_body(std::string_view text) {
  if (const std::size_t count = count_values(text); count > kMaxValues) {
    fail(ErrorKind::limit_exceeded, "the request has {} JSON values; the limit is {}", count,
         kMaxValues);
  }
  JsonReader body = JsonReader::parse(text, "the request");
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
  body.refuse({"audio", "web_search_options", "function_call"});
  if (body["functions"]) {
    fail(ErrorKind::unsupported, "the field 'functions' is not supported; use 'tools'");
  }
  if (const JsonReader kinds = body["modalities"];
      !kinds->empty() && kinds.json() != Json::array({"text"})) {
    kinds.reject("only text", ErrorKind::unsupported);
  }
  Conversation conversation{std::move(messages), call.options.chat};
  if (call.template_time) conversation.options.template_time = call.template_time;
  options::table<ChatOptions>().read(body, conversation.options);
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

Media read_media(const JsonReader& data) {
  const std::string& text = data.text();
  return data.locate_errors([&] { return Media::from_data_uri(text); });
}

Message read_message(const JsonReader& fields) {
  const std::string& role = fields["role"].text();
  const JsonReader content = fields["content"];
  Message message = content->is_array() ? message_of_parts(role, content.map(read_content_part))
                                        : Message{.role = role};
  if (!content->is_array() && (content || role != "assistant")) message.content = content.text();
  const JsonReader reasoning = fields["reasoning"];
  message.reasoning_content = fields["reasoning_content"].text_or();
  if (message.reasoning_content.empty()) message.reasoning_content = reasoning.text_or();
  message.tool_calls = fields["tool_calls"].map(read_tool_call);
  message.tool_call_id = fields["tool_call_id"].text_or();
  message.name = fields["name"].text_or();
  if (!fields.unread().empty()) {
    // A template can tell a null from an absent field, so the nulls go along.
    Json extra = fields.json();
    for (const char* name : {"role", "content", "reasoning_content", "reasoning", "tool_calls",
                             "tool_call_id", "name"}) {
      extra.erase(name);
    }
    message.extra_fields = dump_json(extra);
  }
  return message;
}

ContentPart read_content_part(const JsonReader& part) {
  const std::string& type =
      part["type"].one_of({"text", "input_text", "output_text", "refusal", "image_url",
                           "input_image", "input_audio", "audio_url"},
                          ErrorKind::unsupported);
  if (type == "image_url" || type == "input_image")
    return read_media_part(part, "image_url", "url");
  if (type == "input_audio") return read_media_part(part, type, "data");
  if (type == "audio_url") return read_media_part(part, type, "url");
  return part[type == "refusal" ? "refusal" : "text"].text();
}

Message message_of_parts(std::string role, const std::vector<ContentPart>& parts) {
  Message message{.role = std::move(role)};
  bool follows_text = false;
  for (const ContentPart& part : parts) {
    if (const auto* media = std::get_if<Media>(&part)) {
      message.attachments.push_back({*media, message.content.size()});
      follows_text = false;
    } else {
      if (follows_text) message.content += '\n';
      message.content += std::get<std::string>(part);
      follows_text = !message.content.empty();
    }
  }
  return message;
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
