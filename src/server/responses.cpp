// /v1/responses

#include "sampling/param_table.h"
#include "server/blocks.h"
#include "server/openai_writer.h"
#include "server/prompts.h"
#include "server/responses_request.h"
#include "server/routes.h"

namespace lockstep::server {
namespace {

struct ItemNames {
  std::string_view id_prefix;
  std::string_view events;  // between "response." and ".delta"
};

ItemNames item_names(Block::Kind kind) {
  if (kind == Block::Kind::text) return {"msg", "output_text"};
  if (kind == Block::Kind::reasoning) return {"rs", "reasoning_text"};
  return {"fc", "function_call_arguments"};
}

Json responses_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt},
          {"input_tokens_details", {{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.generated},
          {"output_tokens_details", {{"reasoning_tokens", usage.reasoning}}},
          {"total_tokens", usage.prompt + usage.generated}};
}

class ResponseWriter : public BlockWriter {
 public:
  ResponseWriter(Call& call, const Delivery& delivery, Run& run, const ResponsesRequest& request)
      : call_(call), delivery_(delivery), run_(run), request_(request) {}

  HttpResponse respond() {
    const Json start = {{"response", response("in_progress")}};
    send("response.created", start);
    send("response.in_progress", start);
    try {
      follow();
    } catch (const std::exception&) {
      if (call_.committed()) return end_with(current_failure());
      throw;
    }
    const Json result = finished_response();
    if (!delivery_.stream) return json_response(result);
    send("response." + string_field(result, "status"), {{"response", result}});
    return call_.end_stream();
  }

 private:
  void follow() {
    while (std::optional<Chunk> chunk = run_.next()) {
      unsent_logprobs_.insert(unsent_logprobs_.end(), chunk->probabilities.begin(),
                              chunk->probabilities.end());
      add(chunk->delta);
    }
    if (run_.was_cut_short(0)) status_ = "incomplete";
    close_block();
  }

  void opened(const Block& block) override {
    logprobs_ = Json::array();
    send("response.output_item.added",
         {{"output_index", index()}, {"item", item(block, "in_progress")}});
    if (block.kind != Block::Kind::call) {
      send_about(block, "response.content_part.added", {{"part", part(block)}});
    }
  }

  void grew(const Block& block, const std::string& text) override {
    Json fields = {{"delta", text}};
    if (block.kind == Block::Kind::text) {
      const Json more = logprobs_json(call_, run_, unsent_logprobs_, request_.without_alternatives);
      logprobs_.insert(logprobs_.end(), more.begin(), more.end());
      fields["logprobs"] = more;
    }
    unsent_logprobs_.clear();
    send_about(block, fmt::format("response.{}.delta", item_names(block.kind).events),
               std::move(fields));
  }

  void closed(const Block& block) override {
    const std::string done = fmt::format("response.{}.done", item_names(block.kind).events);
    Json whole = item(block, status_);
    if (block.kind == Block::Kind::call) {
      send_about(block, done, {{"name", block.name}, {"arguments", block.text}});
    } else {
      Json fields = {{"text", block.text}};
      if (block.kind == Block::Kind::text) fields["logprobs"] = logprobs_;
      send_about(block, done, std::move(fields));
      send_about(block, "response.content_part.done", {{"part", part(block)}});
      whole["content"].push_back(part(block));
    }
    send("response.output_item.done", {{"output_index", index()}, {"item", whole}});
    output_.push_back(std::move(whole));
  }

  std::size_t index() const { return blocks().size() - 1; }

  std::string item_id(const Block& block) const {
    return output_item_id(item_names(block.kind).id_prefix, call_, index());
  }

  /// Without its content.
  Json item(const Block& block, std::string_view status) const {
    Json json = {{"id", item_id(block)}, {"status", status}};
    if (block.kind == Block::Kind::text) {
      json.update({{"type", "message"}, {"role", "assistant"}, {"content", Json::array()}});
    } else if (block.kind == Block::Kind::reasoning) {
      json.update({{"type", "reasoning"}, {"summary", Json::array()}, {"content", Json::array()}});
    } else {
      json.update({{"type", "function_call"},
                   {"call_id", block.call_id},
                   {"name", block.name},
                   {"arguments", block.text}});
    }
    return json;
  }

  Json part(const Block& block) const {
    Json json = {{"type", item_names(block.kind).events}, {"text", block.text}};
    if (block.kind == Block::Kind::text) {
      json.update({{"annotations", Json::array()}, {"logprobs", logprobs_}});
    }
    return json;
  }

  Json response(std::string_view status) const {
    const Json params = sampling::params_to_json(run_.params(), sampling::Fields::all);
    Json json = {{"id", "resp_" + call_.id},
                 {"object", "response"},
                 {"created_at", call_.created},
                 {"status", status},
                 {"model", call_.context.name_of(call_.context.main_model())},
                 {"output", output_},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"usage", nullptr},
                 {"store", request_.store},
                 {"temperature", params["temperature"]},
                 {"top_p", params["top_p"]}};
    json.update(request_.settings);
    return json;
  }

  /// Stores it too, before the client can know that it is there.
  Json finished_response() const {
    Json json = response(status_);
    if (run_.was_cut_short(0)) json["incomplete_details"] = {{"reason", "max_output_tokens"}};
    json["usage"] = responses_usage(run_.usage());
    run_.add_report(json);
    Output output = run_.completion(0);
    output.probabilities.clear();  // the items have them
    run_.add_tokens(json, output);
    if (request_.store) {
      json["store"] = call_.context.responses.add(
          {string_field(json, "id"), dump_json(request_.input), dump_json(json)});
    }
    return json;
  }

  HttpResponse end_with(const Failure& failure) {
    const std::string_view code = failure.status == 400 ? "invalid_prompt" : "server_error";
    // OpenAI's client raises an exception for the field "error".
    send("error", {{"code", code},
                   {"message", failure.what()},
                   {"param", nullptr},
                   {"error", error_object(failure)}});
    Json failed = response("failed");
    failed["error"] = {{"code", code}, {"message", failure.what()}};
    send("response.failed", {{"response", std::move(failed)}});
    HttpResponse last = call_.end_stream();
    last.status = failure.status;
    return last;
  }

  void send(std::string_view type, const Json& fields) {
    if (!delivery_.stream) return;
    Json event = {{"type", type}, {"sequence_number", events_sent_++}};
    event.update(fields);
    call_.emit_named(event);
  }

  void send_about(const Block& block, std::string_view type, Json fields) {
    fields["item_id"] = item_id(block);
    fields["output_index"] = index();
    if (block.kind != Block::Kind::call) fields["content_index"] = 0;
    send(type, fields);
  }

  Call& call_;
  const Delivery& delivery_;
  Run& run_;
  const ResponsesRequest& request_;

  std::string_view status_ = "completed";
  Json output_ = Json::array();
  Json logprobs_ = Json::array();  // of the open block
  std::vector<TokenProbabilities> unsent_logprobs_;
  int events_sent_ = 0;
};

}  // namespace

HttpResponse post_responses(Call& call) {
  const ResponsesRequest request = translate_responses_request(call);
  const Delivery delivery(call);
  Request chat = take_chat(call, delivery);
  require_one_choice(call, chat.params);
  Run run(call, delivery, {std::move(chat.prompt)}, std::move(chat.params));
  return ResponseWriter(call, delivery, run, request).respond();
}

HttpResponse post_responses_input_tokens(Call& call) {
  translate_responses_request(call);
  return post_chat_input_tokens(call);
}

HttpResponse get_response(Call& call) {
  return {.body = call.context.responses.find(call.resource).response};
}

HttpResponse delete_response(Call& call) {
  call.context.responses.erase(call.resource);
  return json_response({{"id", call.resource}, {"object", "response"}, {"deleted", true}});
}

}  // namespace lockstep::server
