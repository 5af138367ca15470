// Reads requests, and the records that results hold.

#include "api/request_json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_fields.h"
#include "chat/openai.h"
#include "sampling/param_table.h"

namespace lockstep {
namespace api {
namespace {

std::optional<std::string> optional_text(const Json& object, std::string_view name) {
  const Json* field = optional_field(object, name);
  return field != nullptr ? std::optional(as_string(*field, name)) : std::nullopt;
}

std::string text_or_empty(const Json& object, std::string_view name) {
  return optional_text(object, name).value_or("");
}

std::vector<Media> read_media_list(const Json& object, std::string_view name) {
  const Json* list = optional_field(object, name);
  if (list == nullptr) return {};
  std::vector<Media> media;
  for (const Json& item : as_array(*list, name)) {
    try {
      media.push_back(Media::from_data_uri(as_string(item, "it")));
    } catch (const Error& error) {
      fail(error.kind(), "{}[{}]: {}", name, media.size(), error.what());
    }
  }
  return media;
}

Request read_chat_request(const Json& body, const ChatOptions& defaults) {
  Params params = sampling::params_from_json(body, chat::request_fields());
  chat::ChatRequest request = chat::read_request(body, params, defaults);
  return {Conversation{std::move(request.messages), std::move(request.options)}, std::move(params)};
}

Request read_completion_request(const Json& body) {
  constexpr std::string_view fields[] = {"prompt", "model", "stream"};
  const Json& prompt = required_field(body, "prompt");
  return {prompt.is_array() ? Prompt(as_tokens(prompt, "prompt")) : read_text_prompt(prompt),
          sampling::params_from_json(body, fields)};
}

PinnedRequest read_pinned_request(const Json& result, const Json& replay) {
  if (!replay.contains("prompt_tokens")) {
    fail(ErrorKind::invalid_argument, "the result has no tokens; ask for it with return_tokens");
  }
  PinnedRequest request{
      .prompt = as_tokens(replay["prompt_tokens"], "prompt_tokens"),
      .params = sampling::params_from_json(required_field(result, "generation_settings")),
      .reasoning_is_parsed =
          as_boolean(required_field(replay, "reasoning_is_parsed"), "reasoning_is_parsed"),
      .media = read_media_list(replay, "media")};
  if (const Json* time = optional_field(replay, "template_time")) {
    request.template_time = as_integer(*time, "template_time");
  }
  if (const std::int64_t seed = as_integer(required_field(result, "seed"), "seed");
      seed != request.params.seed) {
    fail(ErrorKind::invalid_argument, "the result gives the seed as both {} and {}", seed,
         *request.params.seed);
  }
  return request;
}

}  // namespace

Prompt read_text_prompt(const Json& prompt) {
  if (!prompt.is_object()) return as_string(prompt, "prompt");
  MediaPrompt read = {string_field(prompt, "prompt_string"),
                      read_media_list(prompt, "multimodal_data")};
  return read.media.empty() ? Prompt(std::move(read.text)) : std::move(read);
}

Request read_infill_request(const Json& body) {
  constexpr std::string_view fields[] = {"input_prefix", "input_suffix", "input_extra", "prompt",
                                         "spm_infill",   "model",        "stream"};
  Infill infill{.prefix = text_or_empty(body, "input_prefix"),
                .suffix = text_or_empty(body, "input_suffix"),
                .middle = text_or_empty(body, "prompt")};
  if (const Json* files = optional_field(body, "input_extra")) {
    for (const Json& file : as_array(*files, "input_extra")) {
      infill.context.push_back({text_or_empty(file, "filename"), string_field(file, "text")});
    }
  }
  if (const Json* order = optional_field(body, "spm_infill")) {
    infill.suffix_first = as_boolean(*order, "spm_infill");
  }
  return {std::move(infill), sampling::params_from_json(body, fields)};
}

}  // namespace api

Request Request::from_json(std::string_view json, const ChatOptions& chat_defaults) {
  const Json body = parse_json(json, "the request");
  if (as_object(body, "the request").contains("messages")) {
    if (optional_field(body, "prompt") != nullptr) {
      fail(ErrorKind::invalid_argument, "the request has both messages and a prompt");
    }
    return api::read_chat_request(body, chat_defaults);
  }
  const bool is_infill = body.contains("input_prefix") || body.contains("input_suffix");
  return is_infill ? api::read_infill_request(body) : api::read_completion_request(body);
}

Record Record::from_json(std::string_view json) {
  Json choices = parse_json(json, "the result");
  if (!choices.is_array() || choices.empty()) choices = Json::array({std::move(choices)});
  const Json& first = choices.front();
  const Json& replay = required_field(first, "replay");
  if (const auto format = as_integer(required_field(replay, "format"), "format");
      format != kRecordFormat) {
    fail(ErrorKind::unsupported, "the result is in format {}; this release reads format {}", format,
         kRecordFormat);
  }
  // Under a server's --alias, the name to load it by is with the other settings.
  Record record{
      .settings = {.model = string_field(replay.contains("model") ? replay : first, "model"),
                   .quant = string_field(replay, "quant"),
                   .cache_type_k = string_field(replay, "cache_type_k"),
                   .cache_type_v = string_field(replay, "cache_type_v"),
                   .runner = string_field(replay, "runner"),
                   .release = string_field(replay, "release")},
      .request = api::read_pinned_request(first, replay)};
  if (const Json* projector = optional_field(replay, "projector")) {
    const auto bound = [&](std::string_view name) {
      return static_cast<int>(as_integer(required_field(*projector, name), name));
    };
    record.settings.mmproj = string_field(*projector, "mmproj");
    record.settings.image_min_tokens = bound("image_min_tokens");
    record.settings.image_max_tokens = bound("image_max_tokens");
  }
  record.prompt_text = api::optional_text(first, "prompt");
  for (const Json& choice : choices) {
    record.tokens.push_back(as_tokens(required_field(choice, "tokens"), "tokens"));
    record.endings.push_back(
        {api::optional_text(choice, choice.contains("raw_content") ? "raw_content" : "content"),
         api::optional_text(choice, "stop_type") == "none"});
  }
  return record;
}

}  // namespace lockstep
