// OpenAI's /v1/responses. Its fields are rewritten as those of a chat, and the reply's blocks
// become output items. history/response_items.h reads its input.

#include <algorithm>
#include <iterator>

#include "options/tables.h"
#include "protocol/history/response_items.h"
#include "protocol/response_store.h"
#include "protocol/routes.h"
#include "protocol/text_input.h"

namespace lockstep::protocol {
namespace {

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
  Json offered = Json::array();
  JsonReader(settings["tools"], "tools").each([&](const JsonReader& tool) {
    if (ToolSet::is_offered(tool)) offered.push_back(tool.json());
  });
  settings["tools"] = std::move(offered);
  return settings;
}

struct ItemNames {
  std::string_view type;
  std::string_view id_prefix;
  std::string_view events;  // between "response." and ".delta"; empty if the item has no deltas
  std::string_view field;   // that holds the text
};

constexpr ItemNames kMessageItem = {"message", "msg", "output_text", "text"};
constexpr ItemNames kReasoningItem = {"reasoning", "rs", "reasoning_text", "text"};
/// In the order of ToolIdentity::Kind.
constexpr ItemNames kCallItems[] = {{"function_call", "fc", "function_call_arguments", "arguments"},
                                    {"custom_tool_call", "ctc", "custom_tool_call_input", "input"},
                                    {"tool_search_call", "tsc", "", "arguments"}};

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
  ResponsesResponse(const CallContext& call, Delivery delivery, Json settings, std::string input,
                    ToolSet tools)
      : BlockResponse(call, delivery),
        settings_(std::move(settings)),
        input_(std::move(input)),
        tools_(std::move(tools)) {}

 private:
  using ToolKind = ToolIdentity::Kind;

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
    add_tokens(object, {.tokens = completion(0).tokens,
                        .drafted = completion(0).drafted,
                        .hidden_states = completion(0).hidden_states});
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
    tool_ = tools_.identity(block.name);
    decoder_ = {};
    send("response.output_item.added", {{"output_index", block_index()}}, "item",
         dump_json(item(block, "in_progress")));
    if (block.kind != ReplyBlock::Kind::call) {
      send("response.content_part.added", about(block), "part", dump_json(part(block)));
    }
  }

  void grew(const ReplyBlock& block, const std::string& text) override {
    const std::string type = fmt::format("response.{}.delta", names(block).events);
    const std::string delta = is_call_of(block, ToolKind::custom) ? decoder_.add(text) : text;
    const Json fields = about(block, {{"delta", delta}});
    if (block.kind == ReplyBlock::Kind::text) {
      send(type, fields, "logprobs", logprobs_text(unsent_logprobs_));
      std::ranges::move(unsent_logprobs_, std::back_inserter(block_logprobs_));
    } else if (!delta.empty() && !names(block).events.empty()) {
      send(type, fields);
    }
    unsent_logprobs_.clear();
  }

  void closed(const ReplyBlock& block) override {
    const std::string done = fmt::format("response.{}.done", names(block).events);
    LazyObject whole(item(block, status_));
    Json& plain = plain_output_.emplace_back(whole.fields());
    if (block.kind == ReplyBlock::Kind::call) {
      const std::string_view field = names(block).field;
      Json fields = about(block, {{field, plain[field]}});
      if (tool_.kind == ToolKind::function) fields["name"] = tool_.name;
      if (!names(block).events.empty()) send(done, fields);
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

  bool is_call_of(const ReplyBlock& block, ToolKind kind) const {
    return block.kind == ReplyBlock::Kind::call && tool_.kind == kind;
  }

  const ItemNames& names(const ReplyBlock& block) const {
    if (block.kind == ReplyBlock::Kind::call) return kCallItems[static_cast<int>(tool_.kind)];
    return block.kind == ReplyBlock::Kind::text ? kMessageItem : kReasoningItem;
  }

  /// Such as "msg_<call>_0". StoredItems finds an item's response from this.
  std::string item_id(const ReplyBlock& block) const {
    return fmt::format("{}_{}_{}", names(block).id_prefix, call_.id, block_index());
  }

  /// Without its content.
  Json item(const ReplyBlock& block, std::string_view status) const {
    Json json = {{"id", item_id(block)}, {"status", status}, {"type", names(block).type}};
    if (block.kind == ReplyBlock::Kind::text) {
      json.update({{"role", "assistant"}, {"content", Json::array()}});
    } else if (block.kind == ReplyBlock::Kind::reasoning) {
      json.update({{"summary", Json::array()}, {"content", Json::array()}});
    } else if (tool_.kind == ToolKind::search) {
      json.update({{"call_id", block.call_id},
                   {"execution", "client"},
                   {"arguments", arguments_object(block.text)}});
    } else {
      json.update({{"call_id", block.call_id}, {"name", tool_.name}});
      if (!tool_.name_space.empty()) json["namespace"] = tool_.name_space;
      json[names(block).field] =
          tool_.kind == ToolKind::custom ? TextInputDecoder().add(block.text) : block.text;
    }
    return json;
  }

  /// Without its probabilities.
  Json part(const ReplyBlock& block) const {
    Json json = {{"type", names(block).events}, {"text", block.text}};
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
  const ToolSet tools_;
  ToolIdentity tool_;  // that the open block calls, if it is a call
  TextInputDecoder decoder_;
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
  ToolSet tools;
  if (body["tools"]) {
    changed["tools"] = Json::array();
    body["tools"].each([&](const JsonReader& tool) { tools.declare(tool); });
  }
  ResponseInput input = read_response_input(*call.responses, body, tools);
  tools.write(changed);
  if (body["tool_choice"]) changed["tool_choice"] = tools.translate_choice(body["tool_choice"]);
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
  all.update(input.settings);

  const JsonReader fields(std::move(all), body.path());
  Delivery delivery = read_delivery(call, fields);
  delivery.without_alternatives = has_logprobs && alternatives == 0;
  GenerationRequest request = read_chat(call, std::move(input.messages), fields);
  require_one_choice(request.params, "/v1/responses");
  request.response = std::make_unique<ResponsesResponse>(
      call, delivery, std::move(settings), store ? dump_json(input.items) : "", std::move(tools));
  return request;
}

}  // namespace lockstep::protocol
