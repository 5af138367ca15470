// Reads a saved /completion result back, as a Record.
//
// Format 2 has all of format 1, and also the model's digest and, for a chat, the layout of the
// reply. See docs/api.md.

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_fields.h"
#include "base/typed_errors.h"
#include "protocol/record/upgrade.h"
#include "protocol/request_json.h"
#include "sampling/param_table.h"

namespace lockstep {
namespace {

int read_record_format(const Json& replay) {
  const std::int64_t format = as_integer(required_field(replay, "format"), "format");
  if (format < 1 || format > kRecordFormat) {
    fail(ErrorKind::unsupported, "the result is in format {}; this release reads formats 1 to {}",
         format, kRecordFormat);
  }
  return static_cast<int>(format);
}

ModelSettings read_model_settings(const Json& result, const Json& replay, int format) {
  // The result's own `model` may be a server's alias, which nothing can be loaded by.
  ModelSettings settings = {
      .model = string_field(replay.contains("model") ? replay : result, "model"),
      .quant = string_field(replay, "quant"),
      .cache_type_k = string_field(replay, "cache_type_k"),
      .cache_type_v = string_field(replay, "cache_type_v"),
      .runner = string_field(replay, "runner"),
      .release = string_field(replay, "release"),
      .digest = format > 1 ? string_field(replay, "digest") : "",
      .template_digest = protocol::optional_text(replay, "template_digest").value_or("")};
  if (const Json* projector = optional_field(replay, "projector")) {
    const auto bound = [&](std::string_view name) {
      return static_cast<int>(as_integer(required_field(*projector, name), name));
    };
    settings.mmproj = string_field(*projector, "mmproj");
    settings.image_min_tokens = bound("image_min_tokens");
    settings.image_max_tokens = bound("image_max_tokens");
  }
  return settings;
}

PinnedRequest read_pinned_request(const Json& result, const Json& replay) {
  if (!replay.contains("prompt_tokens")) {
    fail(ErrorKind::invalid_argument,
         "the result has no tokens. Only a whole result of `run --json`, /completion or the "
         "library can be verified, and it must be asked for with return_tokens");
  }
  PinnedRequest request{
      .prompt = as_tokens(replay["prompt_tokens"], "prompt_tokens"),
      .params = sampling::params_from_json(required_field(result, "generation_settings")),
      .reasoning_is_parsed =
          as_boolean(required_field(replay, "reasoning_is_parsed"), "reasoning_is_parsed"),
      .media = protocol::read_media_list(replay, "media")};
  if (const Json* time = optional_field(replay, "template_time")) {
    request.template_time = as_integer(*time, "template_time");
  }
  if (const Json* layout = optional_field(replay, "reply")) {
    request.reply_layout = dump_json(*layout);
  }
  if (const std::int64_t seed = as_integer(required_field(result, "seed"), "seed");
      seed != request.params.seed) {
    fail(ErrorKind::invalid_argument, "the result gives the seed as both {} and {}", seed,
         *request.params.seed);
  }
  return request;
}

}  // namespace

Record Record::from_json(std::string_view json) try {
  Json choices = parse_json(json, "the result");
  if (!choices.is_array() || choices.empty()) choices = Json::array({std::move(choices)});
  const Json& first = choices.front();
  const Json& replay = required_field(first, "replay");
  const int format = read_record_format(replay);
  Record record{.format = format,
                .settings = read_model_settings(first, replay, format),
                .request = read_pinned_request(first, replay),
                .prompt_text = protocol::optional_text(first, "prompt"),
                .result = std::string(json)};
  if (format == 1) protocol::upgrade_format_1(record.request.params);
  for (const Json& choice : choices) {
    record.tokens.push_back(as_tokens(required_field(choice, "tokens"), "tokens"));
    record.endings.push_back(
        {protocol::optional_text(choice,
                                 choice.contains("raw_content") ? "raw_content" : "content"),
         protocol::optional_text(choice, "stop_type") == "none"});
  }
  return record;
} catch (...) {
  rethrow_as_error();
}

}  // namespace lockstep
