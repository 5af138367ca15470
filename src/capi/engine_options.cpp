#include "capi/engine_options.h"

#include "capi/callbacks.h"
#include "capi/fields.h"
#include "sampling/param_table.h"

namespace lockstep::capi {
namespace {

template <class Options, class Visit>
void for_each_option(Options& options, Visit&& field) {
  field("model", options.model);
  field("quant", options.quant);
  field("cache_type_k", options.cache_type_k);
  field("cache_type_v", options.cache_type_v);
  for_each_runner_option(options, field);
  field("context_length", options.context_length);
  field("chat_template", options.chat_template);
  field("mmproj", options.mmproj);
  field("image_min_tokens", options.image_min_tokens);
  field("image_max_tokens", options.image_max_tokens);
  field("mmproj_offload", options.mmproj_offload);
  field("defaults", options.defaults);
  field("threads", options.threads);
  field("isa", options.isa);
  field("batch_size", options.batch_size);
  field("logit_rows", options.logit_rows);
  field("parallel", options.parallel);
  field("fit_margin_bytes", options.fit_margin_bytes);
  field("fit_min_context", options.fit_min_context);
  field("cache_bytes", options.cache_bytes);
  field("checkpoint_bytes", options.checkpoint_bytes);
  field("max_checkpoints", options.max_checkpoints);
  field("checkpoint_min_gap", options.checkpoint_min_gap);
  field("checkpoint_interval", options.checkpoint_interval);
  field("cache_dir", options.cache_dir);
  field("cache_dir_bytes", options.cache_dir_bytes);
  field("media_cache_bytes", options.media_cache_bytes);
  field("draft_model", options.draft_model);
  field("draft_quant", options.draft_quant);
  field("draft_context_length", options.draft_context_length);
  field("self_draft_layers", options.self_draft_layers);
  field("shared_history_bytes", options.shared_history_bytes);
}

template <class T>
Json option_json(const T& value) {
  return value;
}

template <class T>
Json option_json(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json option_json(const Params& params) {
  return sampling::params_to_json(params, sampling::Fields::set);
}

}  // namespace

EngineOptions read_engine_options(const char* options, lockstep_progress_fn progress, void* user) {
  EngineOptions read{.on_progress = progress_handler(progress, user)};
  read_options(options, [&](Fields& fields) { for_each_option(read, fields); });
  return read;
}

Json engine_options_json(const EngineOptions& options) {
  Json json = Json::object();
  for_each_option(options,
                  [&](const char* name, const auto& value) { json[name] = option_json(value); });
  return json;
}

}  // namespace lockstep::capi
