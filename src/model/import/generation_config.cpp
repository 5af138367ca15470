#include "model/import/generation_config.h"

#include <limits>

#include "base/log.h"
#include "model/import/config.h"

namespace lockstep::model {
namespace {

struct GenerationKey {
  std::string_view name;
  std::string_view value;
};

/// Each with its key under `general.sampling.`.
constexpr GenerationKey kSamplerNumbers[] = {{"temperature", "temp"},
                                             {"top_p", "top_p"},
                                             {"min_p", "min_p"},
                                             {"repetition_penalty", "penalty_repeat"},
                                             {"typical_p", "typical_p"},
                                             {"presence_penalty", "penalty_present"},
                                             {"frequency_penalty", "penalty_freq"}};

/// What changes the tokens in transformers and is not applied, each with the value that is off.
constexpr GenerationKey kUnappliedSettings[] = {{"num_beams", "1"},
                                                {"no_repeat_ngram_size", "0"},
                                                {"min_length", "0"},
                                                {"min_new_tokens", "0"},
                                                {"epsilon_cutoff", "0"},
                                                {"eta_cutoff", "0"},
                                                {"guidance_scale", "1"},
                                                {"penalty_alpha", "0"},
                                                {"top_h", "null"},
                                                {"token_healing", "false"},
                                                {"bad_words_ids", "[]"},
                                                {"begin_suppress_tokens", "[]"},
                                                {"sequence_bias", "[]"},
                                                {"stop_strings", "[]"},
                                                {"forced_bos_token_id", "null"},
                                                {"forced_eos_token_id", "null"},
                                                {"watermarking_config", "null"},
                                                {"exponential_decay_length_penalty", "null"}};

}  // namespace

void import_generation_config(const std::filesystem::path& folder, formats::Metadata& metadata) {
  const std::filesystem::path path = folder / "generation_config.json";
  if (!exists(path)) return;
  const Config config(path);
  for (const auto& [name, key] : kSamplerNumbers) {
    if (!config.has(name)) continue;
    metadata.set(fmt::format("general.sampling.{}", key), static_cast<float>(config.number(name)));
  }
  if (config.has("top_k")) {
    metadata.set("general.sampling.top_k",
                 config.integer("top_k", -1, std::numeric_limits<std::int32_t>::max()));
  }
  if (!config.flag("do_sample", true)) metadata.set("general.sampling.temp", 0.0F);
  for (const auto& [name, off] : kUnappliedSettings) {
    if (config.is_absent_or(name, off)) continue;
    notify(LogLevel::warning, "{}: the recommended {} is not applied", path.string(), name);
  }
}

}  // namespace lockstep::model
