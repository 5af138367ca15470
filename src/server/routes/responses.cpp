// /v1/responses

#include <algorithm>
#include <iterator>

#include "sampling/param_table.h"
#include "server/prompts.h"
#include "server/routes/blocks.h"
#include "server/routes/openai_writer.h"
#include "server/routes/responses_request.h"
#include "server/routes/routes.h"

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
    send("response.created", {}, "response", response("in_progress").text());
    send("response.in_progress", {}, "response", response("in_progress").text());
    try {
      follow();
      LazyText result = finished_response();
      if (!delivery_.stream) return {.body = std::move(result)};
      send(fmt::format("response.{}", status_), {}, "response", std::move(result));
      return call_.end_stream();
    } catch (const std::exception&) {
      if (call_.committed()) return end_with(current_failure());
      throw;
    }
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
    send("response.output_item.added", {{"output_index", index()}}, "item",
         dump_json(item(block, "in_progress")));
    if (block.kind != Block::Kind::call) {
      send("response.content_part.added", about(block), "part", dump_json(part(block)));
    }
  }

  void grew(const Block& block, const std::string& text) override {
    const std::string type = fmt::format("response.{}.delta", item_names(block.kind).events);
    const Json fields = about(block, {{"delta", text}});
    if (block.kind == Block::Kind::text) {
      send(type, fields, "logprobs", logprobs(unsent_logprobs_));
      std::ranges::move(unsent_logprobs_, std::back_inserter(block_logprobs_));
    } else {
      send(type, fields);
    }
    unsent_logprobs_.clear();
  }

  void closed(const Block& block) override {
    const std::string done = fmt::format("response.{}.done", item_names(block.kind).events);
    LazyObject whole(item(block, status_));
    Json& plain = plain_output_.emplace_back(whole.fields());
    if (block.kind == Block::Kind::call) {
      send(done, about(block, {{"name", block.name}, {"arguments", block.text}}));
    } else {
      LazyObject content(part(block));
      plain["content"].push_back(content.fields());
      const Json fields = about(block, {{"text", block.text}});
      if (block.kind == Block::Kind::text) {
        const LazyText all = logprobs(std::exchange(block_logprobs_, {}));
        content.set("logprobs", all);
        send(done, fields, "logprobs", all);
      } else {
        send(done, fields);
      }
      send("response.content_part.done", about(block), "part", content.text());
      whole.set("content", lazy_array({content.text()}));
    }
    output_.push_back(whole.text());
    send("response.output_item.done", {{"output_index", index()}}, "item", output_.back());
  }

  LazyText logprobs(const std::vector<TokenProbabilities>& positions) const {
    return logprobs_text(call_, run_, positions, request_.without_alternatives);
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

  /// Without its probabilities.
  static Json part(const Block& block) {
    Json json = {{"type", item_names(block.kind).events}, {"text", block.text}};
    if (block.kind == Block::Kind::text) {
      json.update({{"annotations", Json::array()}, {"logprobs", Json::array()}});
    }
    return json;
  }

  LazyObject response(std::string_view status) const {
    const Json params = sampling::params_to_json(run_.params(), sampling::Fields::all);
    Json json = {{"id", "resp_" + call_.id},
                 {"object", "response"},
                 {"created_at", call_.created},
                 {"status", status},
                 {"model", call_.context.name_of(call_.context.main_model())},
                 {"output", nullptr},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"usage", nullptr},
                 {"store", request_.store},
                 {"temperature", params["temperature"]},
                 {"top_p", params["top_p"]}};
    json.update(request_.settings);
    LazyObject object(std::move(json));
    object.set("output", lazy_array(output_));
    return object;
  }

  /// Stores it too, before the client can know that it is there.
  LazyText finished_response() const {
    LazyObject object = response(status_);
    Json& fields = object.fields();
    if (run_.was_cut_short(0)) fields["incomplete_details"] = {{"reason", "max_output_tokens"}};
    fields["usage"] = responses_usage(run_.usage());
    run_.add_report(object);
    // The items have the probabilities.
    const Completion& completion = run_.completion(0);
    run_.add_tokens(object, {.tokens = completion.tokens, .drafted = completion.drafted});
    if (request_.store) {
      const bool stored = call_.tenant.responses.add(
          string_field(fields, "id"), {dump_json(request_.input), dump_json(plain_output_)},
          object.text());
      fields["store"] = stored;
    }
    return object.text();
  }

  HttpResponse end_with(const Failure& failure) {
    const std::string_view code = failure.status == 400 ? "invalid_prompt" : "server_error";
    // OpenAI's client raises an exception for the field "error".
    send("error", {{"code", code},
                   {"message", failure.what()},
                   {"param", nullptr},
                   {"error", error_object(failure)}});
    LazyObject failed = response("failed");
    failed.fields()["error"] = {{"code", code}, {"message", failure.what()}};
    add_warnings(failed.fields(), call_.warnings());
    send("response.failed", {}, "response", failed.text());
    HttpResponse last = call_.end_stream();
    last.status = failure.status;
    return last;
  }

  /// An event has `fields`, and may have one more, `name`, whose value is JSON text.
  void send(std::string_view type, const Json& fields, const std::string& name = {},
            LazyText value = {}) {
    if (!delivery_.stream) return;
    LazyObject event(Json{{"type", type}, {"sequence_number", events_sent_++}});
    if (!fields.is_null()) event.fields().update(fields);
    if (!name.empty()) event.set(name, std::move(value));
    call_.emit_named(event);
  }

  /// Adds to `fields` those that say which block an event is about.
  Json about(const Block& block, Json fields = {}) const {
    fields["item_id"] = item_id(block);
    fields["output_index"] = index();
    if (block.kind != Block::Kind::call) fields["content_index"] = 0;
    return fields;
  }

  Call& call_;
  const Delivery& delivery_;
  Run& run_;
  const ResponsesRequest& request_;

  std::string_view status_ = "completed";
  std::vector<LazyText> output_;
  Json plain_output_ = Json::array();               // the same items without probabilities
  std::vector<TokenProbabilities> block_logprobs_;  // of the open block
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
  return {.body = call.tenant.responses.response(call.resource)};
}

HttpResponse delete_response(Call& call) {
  call.tenant.responses.erase(call.resource);
  return json_response(call, {{"id", call.resource}, {"object", "response"}, {"deleted", true}});
}

}  // namespace lockstep::server
