// OpenAI's /v1/responses. Its input items are joined into messages here, and its other fields are
// rewritten as those of a chat.

#include <algorithm>
#include <iterator>
#include <map>

#include "options/tables.h"
#include "protocol/response_store.h"
#include "protocol/routes.h"

namespace lockstep::protocol {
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
  void add(const JsonReader& item) {
    item.object();
    const std::string type =
        item["type"].text_or().empty()
            ? "message"
            : item["type"].one_of({"message", "reasoning", "function_call", "function_call_output"},
                                  ErrorKind::unsupported);
    if (type == "reasoning") {
      const JsonReader parts = item[item["content"]->empty() ? "summary" : "content"];
      if (!parts->empty()) append(assistant().reasoning_content, "\n", text_of(parts));
    } else if (type == "function_call") {
      assistant().tool_calls.push_back(
          {item["call_id"].text(), item["name"].text(), item["arguments"].text_or()});
    } else if (type == "function_call_output") {
      messages.emplace_back(message_with("tool", item["output"])).tool_call_id =
          item["call_id"].text();
    } else if (item["role"].text() == "user") {
      messages.push_back(message_with("user", item["content"]));
    } else {
      add_message(item["role"].text(), text_of(item["content"]));
    }
  }

  void add_message(const std::string& role, const std::string& text) {
    if (role == "assistant") return append(assistant().content, "\n", text);
    // Many templates take one system message, and agents send instructions and then a developer's.
    const auto instructs = [](std::string_view name) {
      return name == "system" || name == "developer";
    };
    if (instructs(role) && messages.size() == 1 && instructs(messages.front().role)) {
      return append(messages.front().content, "\n\n", text);
    }
    messages.push_back({role, text});
  }

  std::vector<Message> messages;

 private:
  static Message message_with(std::string role, const JsonReader& content) {
    const auto is_media_part = [](const Json& part) {
      const Json* type = optional_field(part, "type");
      return type != nullptr && (*type == "input_image" || *type == "input_audio");
    };
    if (content->is_array() && std::any_of(content->begin(), content->end(), is_media_part)) {
      return message_of_parts(std::move(role), content.map(read_content_part));
    }
    return {std::move(role), text_of(content)};
  }

  static std::string text_of(const JsonReader& content) {
    if (!content->is_array()) return content.text();
    std::string text;
    content.each([&](const JsonReader& part) {
      const std::string& type = part["type"].text();
      if (type != "refusal" && type != "text" && !type.ends_with("_text")) {
        part["type"].reject("text", ErrorKind::unsupported);
      }
      append(text, "\n", part[type == "refusal" ? "refusal" : "text"].text());
    });
    return text;
  }

  static void append(std::string& text, std::string_view separator, const std::string& more) {
    if (!text.empty()) text += separator;
    text += more;
  }

  Message& assistant() {
    if (messages.empty() || messages.back().role != "assistant") messages.push_back({"assistant"});
    return messages.back();
  }
};

/// Gives `reader` every item, starting with those of the previous response, and returns them.
Json read_input_items(const ResponseStore& store, const JsonReader& body, ItemReader& reader) {
  if (const std::string instructions = body["instructions"].text_or(); !instructions.empty()) {
    reader.add_message("system", instructions);
  }
  Json items = Json::array();
  const auto add = [&](const JsonReader& item) {
    reader.add(item);
    items.push_back(item.json());
  };
  const JsonReader previous = body["previous_response_id"];
  if (previous) {
    const ResponseStore::Items stored = store.items(previous.text());
    JsonReader::parse(stored.input, "the stored input").each(add);
    JsonReader::parse(stored.output, "the stored output").each(add);
  }
  const JsonReader input = body["input"];
  if (input->is_string()) {
    add({Json{{"role", "user"}, {"content", input.json()}}, "input"});
  } else if (input || !previous) {
    StoredItems stored(store);
    input.each([&](const JsonReader& item) {
      const bool is_reference = item["type"].text_or() == "item_reference";
      add(is_reference ? JsonReader(stored.find(item["id"].text()), item.path()) : item);
    });
  }
  return items;
}

/// Agents offer OpenAI's own tools, such as web search, beside their functions in every request.
/// The model is free not to call a tool, so leaving those out breaks no promise to the caller.
Json function_tools(const JsonReader& tools) {
  Json functions = Json::array();
  Json others = Json::array();
  tools.each([&](const JsonReader& tool) {
    const std::string type = tool["type"].text_or();
    type.empty() || type == "function" ? functions.push_back(tool.json()) : others.push_back(type);
  });
  if (others.empty()) return functions;
  if (functions.empty()) {
    fail(ErrorKind::unsupported, "tools of the types {:.200} are not supported; expected functions",
         dump_json(others));
  }
  notify(LogLevel::warning, "leaving out tools of the types {:.200}", dump_json(others));
  return functions;
}

/// The fields of a request that its response repeats.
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

struct ItemNames {
  std::string_view id_prefix;
  std::string_view events;  // between "response." and ".delta"
};

ItemNames item_names(ReplyBlock::Kind kind) {
  if (kind == ReplyBlock::Kind::text) return {"msg", "output_text"};
  if (kind == ReplyBlock::Kind::reasoning) return {"rs", "reasoning_text"};
  return {"fc", "function_call_arguments"};
}

Json responses_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt},
          {"input_tokens_details", {{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.generated},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning}}},
          {"total_tokens", usage.prompt + usage.generated}};
}

class ResponsesResponse : public BlockResponse {
 public:
  /// `input` is the JSON of the input items if the response is to be stored, and otherwise empty.
  ResponsesResponse(const CallContext& call, Delivery delivery, Json settings, std::string input)
      : BlockResponse(call, delivery), settings_(std::move(settings)), input_(std::move(input)) {}

 private:
  void begin() override {
    send("response.created", {}, "response", response("in_progress").text());
    send("response.in_progress", {}, "response", response("in_progress").text());
  }

  void write_chunk(const Chunk& chunk) override {
    unsent_logprobs_.insert(unsent_logprobs_.end(), chunk.probabilities.begin(),
                            chunk.probabilities.end());
    BlockResponse::write_chunk(chunk);
  }

  /// Stores the response too, before the client can know that it is there.
  LazyText write_whole() override {
    if (was_cut_short(0)) status_ = "incomplete";
    close_block();
    LazyObject object = response(status_);
    Json& fields = object.fields();
    if (was_cut_short(0)) fields["incomplete_details"] = {{"reason", "max_output_tokens"}};
    fields["usage"] = responses_usage(usage());
    add_report(object);
    // The items have the probabilities.
    add_tokens(object, {.tokens = completion(0).tokens, .drafted = completion(0).drafted});
    if (!input_.empty()) {
      const bool stored = call_.responses->add("resp_" + call_.id,
                                               {input_, dump_json(plain_output_)}, object.text());
      fields["store"] = stored;
    }
    return object.text();
  }

  void end_stream() override {
    LazyText whole = write_whole();
    send(fmt::format("response.{}", status_), {}, "response", std::move(whole));
  }

  void write_failure(const Failure& failure) override {
    const std::string_view code = failure.status == 400 ? "invalid_prompt" : "server_error";
    // OpenAI's client raises an exception for the field "error".
    send("error", {{"code", code},
                   {"message", failure.what()},
                   {"param", nullptr},
                   {"error", error_json(failure, ErrorShape::openai)["error"]}});
    LazyObject failed = response("failed");
    failed.fields()["error"] = {{"code", code}, {"message", failure.what()}};
    call_.add_warnings(failed.fields());
    send("response.failed", {}, "response", failed.text());
  }

  void opened(const ReplyBlock& block) override {
    send("response.output_item.added", {{"output_index", block_index()}}, "item",
         dump_json(item(block, "in_progress")));
    if (block.kind != ReplyBlock::Kind::call) {
      send("response.content_part.added", about(block), "part", dump_json(part(block)));
    }
  }

  void grew(const ReplyBlock& block, const std::string& text) override {
    const std::string type = fmt::format("response.{}.delta", item_names(block.kind).events);
    const Json fields = about(block, {{"delta", text}});
    if (block.kind == ReplyBlock::Kind::text) {
      send(type, fields, "logprobs", logprobs_text(unsent_logprobs_));
      std::ranges::move(unsent_logprobs_, std::back_inserter(block_logprobs_));
    } else {
      send(type, fields);
    }
    unsent_logprobs_.clear();
  }

  void closed(const ReplyBlock& block) override {
    const std::string done = fmt::format("response.{}.done", item_names(block.kind).events);
    LazyObject whole(item(block, status_));
    Json& plain = plain_output_.emplace_back(whole.fields());
    if (block.kind == ReplyBlock::Kind::call) {
      send(done, about(block, {{"name", block.name}, {"arguments", block.text}}));
    } else {
      LazyObject content(part(block));
      plain["content"].push_back(content.fields());
      const Json fields = about(block, {{"text", block.text}});
      if (block.kind == ReplyBlock::Kind::text) {
        const LazyText all = logprobs_text(std::exchange(block_logprobs_, {}));
        content.set("logprobs", all);
        send(done, fields, "logprobs", all);
      } else {
        send(done, fields);
      }
      send("response.content_part.done", about(block), "part", content.text());
      whole.set("content", lazy_array({content.text()}));
    }
    output_.push_back(whole.text());
    send("response.output_item.done", {{"output_index", block_index()}}, "item", output_.back());
  }

  /// Such as "msg_<call>_0". StoredItems finds an item's response from this.
  std::string item_id(const ReplyBlock& block) const {
    return fmt::format("{}_{}_{}", item_names(block.kind).id_prefix, call_.id, block_index());
  }

  /// Without its content.
  Json item(const ReplyBlock& block, std::string_view status) const {
    Json json = {{"id", item_id(block)}, {"status", status}};
    if (block.kind == ReplyBlock::Kind::text) {
      json.update({{"type", "message"}, {"role", "assistant"}, {"content", Json::array()}});
    } else if (block.kind == ReplyBlock::Kind::reasoning) {
      json.update({{"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}});
    } else {
      json.update({{"type", "function_call"},
                   {"call_id", block.call_id},
                   {"name", block.name},
                   {"arguments", block.text}});
    }
    return json;
  }

  /// Without its probabilities.
  static Json part(const ReplyBlock& block) {
    Json json = {{"type", item_names(block.kind).events}, {"text", block.text}};
    if (block.kind == ReplyBlock::Kind::text) {
      json.update({{"annotations", Json::array()}, {"logprobs", Json::array()}});
    }
    return json;
  }

  LazyObject response(std::string_view status) const {
    const auto param = [&](const char* name) {
      return options::table<Params>().find(name)->write(params());
    };
    LazyObject object(Json{{"id", "resp_" + call_.id},
                           {"object", "response"},
                           {"created_at", call_.created},
                           {"status", status},
                           {"model", call_.model->name},
                           {"output", nullptr},
                           {"error", nullptr},
                           {"incomplete_details", nullptr},
                           {"usage", nullptr},
                           {"store", !input_.empty()},
                           {"temperature", param("temperature")},
                           {"top_p", param("top_p")}});
    object.fields().update(settings_);
    object.set("output", lazy_array(output_));
    return object;
  }

  /// An event has `fields`, and may have one more, `name`, whose value is JSON text.
  void send(std::string_view type, const Json& fields, const std::string& name = {},
            LazyText value = {}) {
    if (!delivery_.stream) return;
    LazyObject event(Json{{"type", type}, {"sequence_number", events_sent_++}});
    if (!fields.is_null()) event.fields().update(fields);
    if (!name.empty()) event.set(name, std::move(value));
    emit_named(event);
  }

  /// Adds to `fields` those that say which block an event is about.
  Json about(const ReplyBlock& block, Json fields = {}) const {
    fields["item_id"] = item_id(block);
    fields["output_index"] = block_index();
    if (block.kind != ReplyBlock::Kind::call) fields["content_index"] = 0;
    return fields;
  }

  const Json settings_;
  const std::string input_;
  std::string_view status_ = "completed";
  std::vector<LazyText> output_;
  Json plain_output_ = Json::array();               // the same items without probabilities
  std::vector<TokenProbabilities> block_logprobs_;  // of the open block
  std::vector<TokenProbabilities> unsent_logprobs_;
  int events_sent_ = 0;
};

}  // namespace

GenerationRequest read_responses_request(const CallContext& call, const JsonReader& body) {
  body.refuse({"background", "conversation", "prompt", "context_management"});
  // That limit is on the calls of built-in tools, of which there are none.
  body.ignore({"max_tool_calls", "client_metadata"});
  Json settings = repeated_settings(body.json());
  Json changed = Json::object();
  if (body["tools"]) changed["tools"] = settings["tools"] = function_tools(body["tools"]);
  ItemReader reader;
  const Json items = read_input_items(*call.responses, body, reader);
  const bool store = body["store"].get_or(true) && !call.repeatable;

  const JsonReader include = body["include"];
  const bool has_logprobs = include && std::count(include.array().begin(), include->end(),
                                                  "message.output_text.logprobs") > 0;
  const int alternatives = body["top_logprobs"] ? body["top_logprobs"].integer(0) : 0;
  if (has_logprobs || alternatives > 0) changed["n_probs"] = std::max(alternatives, 1);
  forward(body["max_output_tokens"], changed, "max_tokens");
  forward(body["reasoning"]["effort"], changed, "reasoning_effort");
  forward(body["text"]["format"], changed, "response_format");
  if (body["truncation"] && body["truncation"].one_of({"auto", "disabled"}) == "auto") {
    changed["trim_prompt"] = true;
  }
  Json all = body.unread();
  all.update(changed);

  const JsonReader fields(std::move(all), body.path());
  Delivery delivery = read_delivery(call, fields);
  delivery.without_alternatives = has_logprobs && alternatives == 0;
  GenerationRequest request = read_chat(call, std::move(reader.messages), fields);
  require_one_choice(request.params, "/v1/responses");
  request.response = std::make_unique<ResponsesResponse>(call, delivery, std::move(settings),
                                                         store ? dump_json(items) : "");
  return request;
}

}  // namespace lockstep::protocol
