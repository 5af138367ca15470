#include "server/routes/responses_request.h"

#include <algorithm>
#include <map>

#include "base/log.h"

namespace lockstep::server {
namespace {

/// References let a short request stand for a long input.
constexpr std::size_t kMaxReferencedBytes = std::size_t{32} << 20;

/// Finds the items that a request names by their ids.
class StoredItems {
 public:
  explicit StoredItems(const ResponseStore& store) : store_(store) {}

  Json find(const std::string& id) {
    const std::size_t begin = id.find('_');
    const std::string response =
        "resp" + id.substr(std::min(begin, id.size()), id.rfind('_') - begin);
    auto [found, is_new] = outputs_.try_emplace(response);
    if (is_new) found->second = parse_json(store_.items(response).output, "the stored output");
    for (const Json& item : found->second) {
      if (item["id"] != id) continue;
      bytes_ += dump_json(item).size();
      if (bytes_ <= kMaxReferencedBytes) return item;
      fail(ErrorKind::limit_exceeded, "the items referred to come to more than {} MiB",
           kMaxReferencedBytes >> 20);
    }
    fail(ErrorKind::not_found, "there is no item '{:.100}'", id);
  }

 private:
  const ResponseStore& store_;
  std::map<std::string, Json> outputs_;
  std::size_t bytes_ = 0;
};

/// Joins items into messages. The reasoning, text and calls of one turn are one message.
class ItemReader {
 public:
  void add(const Json& item) {
    const std::string type = text_in(as_object(item, "it"), "type");
    if (type.empty() || type == "message") {
      const std::string& role = string_field(item, "role");
      if (role != "user") return add_message(role, text_of(item, "content"));
      return messages.push_back({{"role", role}, {"content", content_of(item, "content")}});
    }
    if (type == "reasoning") return add_reasoning(item);
    if (type == "function_call") {
      return assistant()["tool_calls"].push_back({{"id", string_field(item, "call_id")},
                                                  {"name", string_field(item, "name")},
                                                  {"arguments", text_in(item, "arguments")}});
    }
    if (type != "function_call_output") {
      fail(ErrorKind::unsupported, "an item of type '{:.100}' is not supported", type);
    }
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", string_field(item, "call_id")},
                        {"content", content_of(item, "output")}});
  }

  void add_message(const std::string& role, const std::string& text) {
    if (role == "assistant") return append(assistant()["content"], "\n", text);
    // Many templates take one system message, and agents send instructions and then a developer's.
    const bool instructs = role == "system" || role == "developer";
    if (instructs && opens_with_instructions_ && messages.size() == 1) {
      return append(messages.front()["content"], "\n\n", text);
    }
    if (messages.empty()) opens_with_instructions_ = instructs;
    messages.push_back({{"role", role}, {"content", text}});
  }

  Json messages = Json::array();

 private:
  /// Parts with an image or a sound among them are left for the chat layer to read.
  static Json content_of(const Json& item, std::string_view name) {
    const auto is_media_part = [](const Json& part) {
      const std::string type = text_in(part, "type");
      return type == "input_image" || type == "input_audio";
    };
    const Json& content = required_field(item, name);
    const bool has_media =
        content.is_array() && std::any_of(content.begin(), content.end(), is_media_part);
    return has_media ? content : Json(text_of(item, name));
  }

  static std::string text_of(const Json& item, std::string_view name) {
    const Json& content = required_field(item, name);
    if (!content.is_array()) return as_string(content, name);
    Json text = "";
    for_each_item(content, name, [&](const Json& part) {
      const std::string& type = string_field(part, "type");
      if (type != "refusal" && type != "text" && !type.ends_with("_text")) {
        fail(ErrorKind::unsupported, "content of type '{:.100}' is not supported; expected text",
             type);
      }
      append(text, "\n", string_field(part, type == "refusal" ? "refusal" : "text"));
    });
    return text.get<std::string>();
  }

  static void append(Json& field, std::string_view separator, const std::string& more) {
    auto& text = field.get_ref<std::string&>();
    if (!text.empty()) text += separator;
    text += more;
  }

  void add_reasoning(const Json& item) {
    for (const std::string_view name : {"content", "summary"}) {
      const Json* parts = optional_field(item, name);
      if (parts == nullptr || parts->empty()) continue;
      return append(assistant()["reasoning_content"], "\n", text_of(item, name));
    }
  }

  Json& assistant() {
    if (messages.empty() || messages.back()["role"] != "assistant") {
      messages.push_back({{"role", "assistant"}, {"content", ""}, {"reasoning_content", ""}});
    }
    return messages.back();
  }

  bool opens_with_instructions_ = false;
};

Json earlier_items(const ResponseStore& store, const std::optional<std::string>& previous) {
  if (!previous) return Json::array();
  const ResponseStore::Items stored = store.items(*previous);
  Json items = parse_json(stored.input, "the stored input");
  Json output = parse_json(stored.output, "the stored output");
  for (Json& item : output) items.push_back(std::move(item));
  return items;
}

/// Sets `messages`, and returns the items that they came from.
Json translate_input(Call& call) {
  Body& body = call.body;
  const std::optional<std::string> previous = body.take_text("previous_response_id");
  Json input = previous ? body.take("input") : body.take_required("input");
  if (input.is_null()) input = Json::array();
  if (input.is_string()) input = Json::array({{{"role", "user"}, {"content", std::move(input)}}});

  ItemReader reader;
  if (const std::string instructions = body.take_text("instructions").value_or("");
      !instructions.empty()) {
    reader.add_message("system", instructions);
  }
  Json items = earlier_items(call.tenant.responses, previous);
  for (const Json& item : items) reader.add(item);
  StoredItems stored(call.tenant.responses);
  for_each_item(input, "input", [&](const Json& item) {
    const bool is_reference = text_in(item, "type") == "item_reference";
    reader.add(items.emplace_back(is_reference ? stored.find(string_field(item, "id")) : item));
  });
  body.set("messages", std::move(reader.messages));
  return items;
}

/// Agents offer OpenAI's own tools, such as web search, beside their functions in every request.
/// The model is free not to call a tool, so leaving those out breaks no promise to the caller.
void keep_function_tools(Body& body) {
  const Json given = body.take("tools");
  if (given.is_null()) return;
  Json functions = Json::array();
  Json others = Json::array();
  for_each_item(given, "tools", [&](const Json& tool) {
    const std::string type = text_in(tool, "type");
    type.empty() || type == "function" ? functions.push_back(tool) : others.push_back(type);
  });
  if (!others.empty() && functions.empty()) {
    fail(ErrorKind::unsupported, "tools of the types {:.200} are not supported; expected functions",
         dump_json(others));
  }
  if (!others.empty()) {
    notify(LogLevel::warning, "leaving out tools of the types {:.200}", dump_json(others));
  }
  body.set("tools", std::move(functions));
}

/// Returns whether the request wants probabilities without alternatives.
bool translate_logprobs(Body& body) {
  const Json include = body.take("include");
  const int alternatives = body.take_integer("top_logprobs", 0).value_or(0);
  const bool included =
      !include.is_null() && std::count(as_array(include, "include").begin(), include.end(),
                                       "message.output_text.logprobs") > 0;
  if (included || alternatives > 0) body.set("n_probs", std::max(alternatives, 1));
  return included && alternatives == 0;
}

Json repeated_settings(const Json& request) {
  Json settings = {{"instructions", nullptr},
                   {"previous_response_id", nullptr},
                   {"max_output_tokens", nullptr},
                   {"metadata", Json::object()},
                   {"parallel_tool_calls", true},
                   {"reasoning", nullptr},
                   {"text", {{"format", {{"type", "text"}}}}},
                   {"tool_choice", "auto"},
                   {"tools", Json::array()},
                   {"truncation", "disabled"}};
  for (auto& [name, value] : settings.get_ref<Json::object_t&>()) {
    if (const Json* given = optional_field(request, name)) value = *given;
  }
  return settings;
}

}  // namespace

ResponsesRequest translate_responses_request(Call& call) {
  Body& body = call.body;
  body.refuse({"background", "conversation", "prompt", "context_management"});
  // That limit is on the calls of built-in tools, of which there are none.
  body.skip({"max_tool_calls", "client_metadata"});
  keep_function_tools(body);
  ResponsesRequest request{.settings = repeated_settings(body.json())};
  request.input = translate_input(call);
  request.store = body.take_flag("store").value_or(true) && !call.request.repeatable;
  request.without_alternatives = translate_logprobs(body);

  body.set("max_tokens", body.take("max_output_tokens"));
  body.set("reasoning_effort", body.take_object("reasoning").take("effort"));
  body.set("response_format", body.take_object("text").take("format"));
  const std::string truncation = body.take_text("truncation").value_or("disabled");
  if (truncation == "auto") {
    body.set("trim_prompt", true);
  } else if (truncation != "disabled") {
    fail(ErrorKind::invalid_argument, "truncation is '{:.100}'; expected auto or disabled",
         truncation);
  }
  return request;
}

std::string output_item_id(std::string_view prefix, const Call& call, std::size_t index) {
  return fmt::format("{}_{}_{}", prefix, call.id, index);
}

}  // namespace lockstep::server
