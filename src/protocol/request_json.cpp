// Reads the bodies of requests.

#include "protocol/request_json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_fields.h"
#include "protocol/openai.h"
#include "sampling/param_table.h"

namespace lockstep {
namespace protocol {

std::optional<std::string> optional_text(const Json& object, std::string_view name) {
  const Json* field = optional_field(object, name);
  return field != nullptr ? std::optional(as_string(*field, name)) : std::nullopt;
}

namespace {

std::string text_or_empty(const Json& object, std::string_view name) {
  return optional_text(object, name).value_or("");
}

Request read_chat_request(const Json& body, const ChatOptions& defaults) {
  Params params = sampling::params_from_json(body, request_fields());
  ChatRequest request = read_request(body, params, defaults);
  return {Conversation{std::move(request.messages), std::move(request.options)}, std::move(params)};
}

Request read_completion_request(const Json& body) {
  constexpr std::string_view fields[] = {"prompt", "model", "stream"};
  const Json& prompt = required_field(body, "prompt");
  return {prompt.is_array() ? Prompt(as_tokens(prompt, "prompt")) : read_text_prompt(prompt),
          sampling::params_from_json(body, fields)};
}

}  // namespace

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

}  // namespace protocol

Request Request::from_json(std::string_view json, const ChatOptions& chat_defaults) {
  const Json body = parse_json(json, "the request");
  if (as_object(body, "the request").contains("messages")) {
    if (optional_field(body, "prompt") != nullptr) {
      fail(ErrorKind::invalid_argument, "the request has both messages and a prompt");
    }
    return protocol::read_chat_request(body, chat_defaults);
  }
  const bool is_infill = body.contains("input_prefix") || body.contains("input_suffix");
  return is_infill ? protocol::read_infill_request(body) : protocol::read_completion_request(body);
}

}  // namespace lockstep
