// llama-server's own routes: /completion, /infill, those for text alone, /props and /slots.

#include <algorithm>

#include "api/prompt_tokens.h"
#include "base/calendar.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "lockstep/version.h"
#include "options/tables.h"
#include "protocol/reports.h"
#include "protocol/routes.h"

namespace lockstep::protocol {
namespace {

/// A name such as "timings/cache_n" reaches into the result, and stays the name of its value.
LazyObject select_fields(const LazyObject& result, const std::vector<std::string>& paths) {
  LazyObject selected;
  for (const std::string& path : paths) {
    if (const LazyText* lazy = result.lazy_value(path)) selected.set(path, *lazy);
    const Json* value = &result.fields();
    for (std::size_t begin = 0; value != nullptr && begin <= path.size();) {
      const std::size_t end = std::min(path.find('/', begin), path.size());
      value = optional_field(*value, std::string_view(path).substr(begin, end - begin));
      begin = end + 1;
    }
    if (value != nullptr) selected.fields()[path] = *value;
  }
  return selected;
}

class NativeResponse : public Response {
 public:
  NativeResponse(const CallContext& call, const JsonReader& body)
      : Response(call, read_delivery(call, body)) {
    auto paths = body["response_fields"].map(&JsonReader::text);
    if (!paths.empty()) paths.emplace_back("warnings");
    selected_ = std::make_shared<const std::vector<std::string>>(std::move(paths));
  }

 private:
  void begin() override {
    results_.resize(choices());
    unfinished_.assign(choices() / params().n_choices, params().n_choices);
  }

  void write_chunk(const Chunk& chunk) override {
    if (chunk.kind == Event::Kind::finished) {
      const int prompt = chunk.choice / params().n_choices;
      if (--unfinished_[prompt] == 0) write_results(prompt * params().n_choices);
    } else if (delivery_.stream) {
      LazyObject event(
          Json{{"index", chunk.choice},
               {"content", chunk.text},
               {"tokens", chunk.tokens},
               {"stop", false},
               {"id_slot", -1},
               {"tokens_predicted", tokens_so_far(chunk.choice)},
               {"tokens_evaluated", generation_of(chunk.choice).request().prompt.size()}});
      add_tokens(event, chunk);
      add_progress(event.fields(), chunk);
      emit(event.text());
    }
  }

  /// For the choices of one prompt.
  void write_results(int first) {
    const ResultWriter results = results_of(first);
    for (int choice = first; choice < first + params().n_choices; ++choice) {
      Json changes = {{"id_slot", -1}};
      if (delivery_.stream) {
        changes.update({{"content", ""}, {"tokens", Json::array()}});
      } else if (delivery_.return_drafted) {
        changes["drafted"] = completion(choice).drafted;
      }
      LazyText text(1, [=, paths = selected_, streams = delivery_.stream](std::size_t) {
        LazyObject result = results(choice);
        result.fields().update(changes);
        if (streams) {
          result.fields().erase("completion_probabilities");
          result.fields().erase("hidden_states");
        }
        return paths->empty() ? result.text() : select_fields(result, *paths).text();
      });
      delivery_.stream ? emit(std::move(text)) : void(results_[choice] = std::move(text));
    }
  }

  LazyText write_whole() override {
    return results_.size() == 1 ? std::move(results_.front()) : lazy_array(std::move(results_));
  }

  std::shared_ptr<const std::vector<std::string>> selected_;  // empty is all the fields
  std::vector<int> unfinished_;                               // choices, for each prompt
  std::vector<LazyText> results_;
};

/// Part of a character is given as its bytes.
std::string token_with_piece(Token token, const Tokenizer& tokenizer) {
  const std::string_view piece = tokenizer.piece(token);
  const Json shown = valid_utf8_length(piece) == piece.size()
                         ? Json(piece)
                         : Json(std::vector<std::uint8_t>(piece.begin(), piece.end()));
  return fmt::format(R"({{"id":{},"piece":{}}})", token, dump_json(shown));
}

/// Empty if the model has none.
std::string chat_template_of(const ServedModel& model) {
  if (model.engine != nullptr && model.engine->options().chat_template) {
    return *model.engine->options().chat_template;
  }
  const tokenizer::ChatTemplates& own = model.tokenizer.implementation().chat_templates();
  return own.contains("default") ? own.at("default") : "";
}

}  // namespace

GenerationRequest read_native_completion(const CallContext& call, const JsonReader& body) {
  auto response = std::make_unique<NativeResponse>(call, body);
  GenerationRequest request = read_prompts(body);
  request.response = std::move(response);
  return request;
}

GenerationRequest read_native_infill(const CallContext& call, const JsonReader& body) {
  auto response = std::make_unique<NativeResponse>(call, body);
  GenerationRequest request = read_infill(call, body);
  request.response = std::move(response);
  return request;
}

LazyObject answer_tokenize(const CallContext& call, const JsonReader& body) {
  const Tokenizer& tokenizer = call.model->tokenizer;
  // vLLM has the same route with other names, and adds the special tokens by default.
  const bool is_vllm = body->contains("prompt") && !body->contains("content");
  const tokenizer::EncodeOptions how{
      .add_special = body[is_vllm ? "add_special_tokens" : "add_special"].get_or(is_vllm),
      .parse_special = body["parse_special"].get_or(true)};
  const bool with_pieces = body["with_pieces"].get_or(false);
  const JsonReader content = body[is_vllm ? "prompt" : "content"];
  MixedPrompt text;
  if (content->is_array()) {
    text = read_mixed_prompt(content);
  } else {
    text.parts.emplace_back(content.text());
  }
  body.warn_of_unread();
  const auto tokens = std::make_shared<const std::vector<Token>>(
      api::tokenize_mixed(tokenizer.implementation(), text, how));
  const auto write_token = [tokens, tokenizer, with_pieces](std::size_t index) {
    const Token token = (*tokens)[index];
    return with_pieces ? token_with_piece(token, tokenizer) : std::to_string(token);
  };
  LazyObject response;
  response.set("tokens", lazy_array(tokens->size(), write_token));
  if (is_vllm) {
    response.fields().update(
        {{"count", tokens->size()}, {"max_model_len", call.model->context_length}});
  }
  return response;
}

LazyObject answer_detokenize(const CallContext& call, const JsonReader& body) {
  const std::vector<Token> tokens = body["tokens"].tokens();
  body.warn_of_unread();
  const std::string text = call.model->tokenizer.detokenize(tokens);
  // The request is the same for llama-server and vLLM, whose clients look for different names.
  return LazyObject(Json{{"content", text}, {"prompt", text}});
}

Json tokenizer_info_json(const ServedModel& model) {
  const tokenizer::Tokenizer& tokenizer = model.tokenizer.implementation();
  const auto spelt = [&](std::optional<Token> token) {
    return token ? Json(tokenizer.piece(*token)) : Json();
  };
  const std::string chat_template = chat_template_of(model);
  return {{"tokenizer_class", "Lockstep"},
          {"bos_token", spelt(tokenizer.special().bos)},
          {"eos_token", spelt(tokenizer.special().eos)},
          {"pad_token", spelt(tokenizer.special().padding)},
          {"unk_token", spelt(tokenizer.special().unknown)},
          {"add_bos_token", tokenizer.adds_bos()},
          {"model_max_length", model.context_length},
          {"chat_template", chat_template.empty() ? Json() : Json(chat_template)}};
}

LazyObject answer_apply_template(const CallContext& call, const JsonReader& body) {
  const GenerationRequest request = read_chat_completion(call, body);
  std::string prompt = call.model->engine->apply_template(
      std::get<Conversation>(request.prompts.front()), request.params);
  // /completion would add a second BOS.
  const tokenizer::Tokenizer& tokenizer = call.model->tokenizer.implementation();
  if (const std::optional<Token> bos = tokenizer.special().bos; bos && tokenizer.adds_bos()) {
    if (prompt.starts_with(tokenizer.piece(*bos))) prompt.erase(0, tokenizer.piece(*bos).size());
  }
  return LazyObject(Json{{"prompt", std::move(prompt)}});
}

Json model_json(std::string_view name, const std::vector<std::string>& aliases,
                std::string_view task, const ModelFacts& facts, int context_length,
                std::int64_t created) {
  return {{"id", name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "lockstep"},
          {"type", "model"},
          {"display_name", name},
          {"created_at", format_utc(kRfc3339, created)},
          {"lifecycle", "active"},
          {"max_input_tokens", context_length},
          {"aliases", aliases},
          {"task", task},
          {"meta",
           {{"architecture", facts.architecture},
            {"quant", facts.quant},
            {"n_vocab", facts.vocabulary_size},
            {"n_ctx", context_length},
            {"n_ctx_train", facts.trained_context},
            {"n_embd", facts.width},
            {"n_params", facts.parameters},
            {"size", facts.file_bytes}}}};
}

Json props_json(const ServedModel& model, const EngineOptions& loaded,
                const options::ServiceOptions& service, int slots) {
  const tokenizer::Tokenizer& tokenizer = model.tokenizer.implementation();
  const auto piece = [&](std::optional<Token> token) {
    return token ? tokenizer.piece(*token) : "";
  };
  Json props = {{"default_generation_settings",
                 {{"n_ctx", model.context_length},
                  {"params", options::to_json(loaded.defaults, options::Fields::all)}}},
                {"total_slots", slots},
                {"model_alias", model.name},
                {"model_path", model.facts.path.string()},
                {"chat_template", chat_template_of(model)},
                {"bos_token", piece(tokenizer.special().bos)},
                {"eos_token", piece(tokenizer.special().eos)},
                {"modalities", modalities_json(model.facts)},
                {"media_marker", kMediaMarker},
                {"endpoint_slots", service.show_slots},
                {"endpoint_metrics", true},
                {"build_info", fmt::format("lockstep-{}", version())}};
  props.update(drafter_json(model.facts));
  return props;
}

Json busy_slot_json(std::uint64_t number, const Params& params, int choices, int generated) {
  // Only numbers and switches are shown. The rest may hold text, which is not for other clients.
  Json shown = Json::object();
  for (const auto& row : options::table<Params>()) {
    if (Json value = row.write(params); value.is_number() || value.is_boolean()) {
      shown[row.name] = std::move(value);
    }
  }
  const std::int64_t limit = params.n_predict;
  const Json progress = {
      {"has_next_token", true},
      {"n_decoded", generated},
      {"n_remain", limit < 0 ? -1 : std::max<std::int64_t>(limit * choices - generated, 0)}};
  return {{"is_processing", true},
          {"id_task", number},
          {"params", std::move(shown)},
          {"next_token", Json::array({progress})}};
}

}  // namespace lockstep::protocol
