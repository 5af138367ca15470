#include "protocol/ollama/fields.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/log.h"
#include "protocol/request.h"

namespace lockstep::protocol {
namespace {

/// Ollama takes 40.0 for 40, and clients whose numbers are all floats rely on that.
Json with_whole_numbers(const JsonReader& options) {
  constexpr double kLargestExact = 0x1p53;
  check_field_count(options);
  Json copy = options.object();
  for (Json& value : copy) {
    if (!value.is_number_float()) continue;
    const auto number = value.get<double>();
    if (number == std::trunc(number) && std::abs(number) <= kLargestExact) {
      value = static_cast<std::int64_t>(number);
    }
  }
  return copy;
}

/// Ollama loads a model again to change its context. Here a smaller size is the request's own, and
/// a larger one changes no token of an answer that fits.
void translate_num_ctx(const JsonReader& size, int context_length, Json& fields) {
  const auto wanted = size.get_or<std::int64_t>(0);
  if (wanted > context_length) {
    notify(LogLevel::warning,
           "options.num_ctx is {}, but the model's context holds {} tokens; -c sets that", wanted,
           context_length);
  }
  if (wanted > 0) fields["n_ctx"] = std::min<std::int64_t>(wanted, context_length);
}

Json translate_ollama_options(const JsonReader& given, int context_length) {
  const Json wrapped = {{"options", with_whole_numbers(given)}};
  const JsonReader options = JsonReader(wrapped, "the request")["options"];
  // These change only the speed and the memory, which the server's flags decide.
  options.ignore({"num_batch", "num_gpu", "main_gpu", "num_thread", "numa", "low_vram", "f16_kv",
                  "use_mmap", "use_mlock", "logits_all"});
  options.refuse({"vocab_only", "embedding_only", "rope_frequency_base", "rope_frequency_scale"});

  Json fields = Json::object();
  translate_num_ctx(options["num_ctx"], context_length, fields);
  // Ollama's -2, "until the context is full", is what no limit comes to.
  if (const auto limit = options["num_predict"].optional<int>()) {
    fields["n_predict"] = std::max(*limit, -1);
  }
  if (const auto kept = options["num_keep"].optional<int>()) fields["n_keep"] = *kept;
  if (const JsonReader longest = options["draft_num_predict"]) {
    fields["speculative.n_max"] = longest.integer(0);
  }
  if (const auto on = options["penalize_newline"].optional<bool>()) fields["penalize_nl"] = *on;
  fields.update(options.unread());
  // litellm sends OpenAI's frequency_penalty under this name, and there 0 means none.
  if (options["repeat_penalty"].json() == 0) {
    notify(LogLevel::warning, "options.repeat_penalty is 0, which is taken as 1, or no penalty");
    fields["repeat_penalty"] = 1;
  }
  return fields;
}

void translate_ollama_format(const JsonReader& format, Json& fields) {
  if (!format || format.json() == "") return;
  if (format->is_object()) {
    fields["response_format"] = {{"type", "json_schema"}, {"schema", format.json()}};
  } else if (format.json() == "json") {
    fields["response_format"] = {{"type", "json_object"}};
  } else {
    format.reject(R"("json" or a JSON Schema)");
  }
}

void translate_ollama_think(const JsonReader& think, Json& fields) {
  if (!think) return;
  if (!think->is_boolean()) {
    fields["reasoning_effort"] = think.one_of({"low", "medium", "high", "max"});
  }
  fields["enable_thinking"] = think.json() != false;
}

}  // namespace

Json translate_ollama_fields(const JsonReader& body, int context_length) {
  body.refuse({"_debug_render_only", "width", "height", "steps"});
  body.ignore({"keep_alive"});
  Json fields = Json::object();
  if (body["options"]) fields = translate_ollama_options(body["options"], context_length);
  translate_ollama_format(body["format"], fields);
  translate_ollama_think(body["think"], fields);
  if (const auto on = body["truncate"].optional<bool>()) fields["trim_prompt"] = *on;
  if (const auto on = body["shift"].optional<bool>()) fields["ctx_shift"] = *on;
  // Unlike OpenAI's, this count is 0 by default, and means nothing without the switch.
  const JsonReader alternatives = body["top_logprobs"];
  if (body["logprobs"].get_or(false)) {
    fields["logprobs"] = true;
    fields["top_logprobs"] = alternatives ? alternatives.integer(0) : 0;
  }
  Json all = body.unread();
  all.update(fields);
  return all;
}

}  // namespace lockstep::protocol
