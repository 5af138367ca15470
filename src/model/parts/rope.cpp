// RoPE's frequencies, with linear, Llama 3 and YaRN scaling.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "formats/transform.h"
#include "kernels/elementary.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

constexpr double kDefaultBase = 10000;
/// In radians per position. With kMaxContext it keeps angles where exact::sin() is accurate.
constexpr double kMaxFrequency = 4;

double unscaled_frequency(double base, int pair, int dimensions) {
  return exact::pow(base, -2.0 * pair / dimensions);
}

double yarn_magnitude(double factor, double strength = 1) {
  return factor <= 1 ? 1 : 0.1 * strength * exact::log(factor) + 1;
}

int original_context(const Config& config, const Config& settings) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  if (config.has(kKey)) return config.count(kKey, kMaxContext);
  return settings.has(kKey) ? settings.count(kKey, kMaxContext)
                            : config.count("max_position_embeddings", kMaxContext);
}

double scaling_factor(const Config& settings) {
  if (settings.number("factor") <= 0) settings.reject("factor", "a number above 0");
  return settings.number("factor");
}

/// GGUF has no keys for Llama 3's scaling. It stores what each frequency is divided by.
Tensor llama3_divisors(const Config& settings, double base, int dimensions, int context) {
  const double factor = scaling_factor(settings);
  const double low = settings.number("low_freq_factor");
  const double high = settings.number("high_freq_factor");
  if (high < low) settings.reject("high_freq_factor", "at least low_freq_factor");
  std::vector<float> divisors;
  for (int pair = 0; pair < dimensions / 2; ++pair) {
    const double rotations =
        context * unscaled_frequency(base, pair, dimensions) / (2 * exact::kPi);
    const double kept = rotations >= high ? 1 : std::max(0.0, (rotations - low) / (high - low));
    divisors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return formats::make_tensor({}, shape_of(dimensions / 2), std::move(divisors));
}

void import_yarn(const Importer& model, const Config& settings) {
  const int context = original_context(model.config(), settings);
  const double factor = settings.has("factor")
                            ? scaling_factor(settings)
                            : model.config().number("max_position_embeddings") / context;
  model.set_text("rope.scaling.type", "yarn");
  model.set_number("rope.scaling.factor", factor);
  model.set_count("rope.scaling.original_context_length", context);
  for (const std::string key : {"beta_fast", "beta_slow"}) {
    const double beta = settings.number(key, 0);
    if (beta != 0) model.set_number("rope.scaling.yarn_" + key, beta);
  }
  if (!settings.flag("truncate", true)) model.set_flag("rope.scaling.yarn_truncate", false);

  settings.allow_only("extrapolation_factor", {"1", "1.0"});
  if (settings.number("attn_factor", 1) != 1) {
    notify(LogLevel::warning, "{} is not applied, as in transformers",
           settings["attn_factor"].path());
  }

  const double usual = yarn_magnitude(factor);
  const double upper = settings.number("mscale", 0);
  const double lower = settings.number("mscale_all_dim", 0);
  const double magnitude = settings.number(
      "attention_factor", upper != 0 && lower != 0
                              ? yarn_magnitude(factor, upper) / yarn_magnitude(factor, lower)
                              : usual);
  // llama.cpp ignores yarn_attn_factor, but multiplies the usual magnitude by this key.
  if (magnitude != usual) model.set_number("rope.scaling.attn_factor", magnitude / usual);
}

float read_base(const Reader& model, std::string_view key) {
  const float base = model.positive(key, kDefaultBase);
  if (base <= 1) model.reject(key, fmt::to_string(base), "a number above 1");
  return base;
}

/// llama.cpp's converter writes either of two settings as yarn_attn_factor: transformers'
/// attention_factor, which replaces the usual magnitude, or attn_factor, which transformers
/// ignores. llama.cpp itself ignores the key. So the usual magnitude is right whenever the value is
/// that magnitude, or is evidently an attn_factor: 1, or the reciprocal that DeepSeek's models
/// have. Any other value may be an attention_factor or not, and the file does not say.
void check_yarn_attn_factor(const Reader& model, float usual) {
  constexpr std::string_view kKey = "rope.scaling.yarn_attn_factor";
  const float given = model.positive(kKey, usual);
  const auto is_about = [&](float value) { return std::abs(given - value) < 1e-3F; };
  if (is_about(usual)) return;
  if (!is_about(1) && !is_about(1 / usual)) {
    model.reject_for_every_runner(
        kKey, fmt::format("{} may be the whole magnitude or a factor of it, so give the model's "
                          "Hugging Face folder or convert that with Lockstep",
                          given));
  }
  notify(LogLevel::warning, "{}: {}.{} of {} is not applied, as in llama.cpp", model.source(),
         model.architecture(), kKey, given);
}

/// Slows the pairs that rotated less than once in the original context, keeps the fast ones, and
/// blends those between.
void apply_yarn(const Reader& model, double factor, Rope& rope) {
  model.allow_only("rope.scaling.yarn_ext_factor", 1);
  model.allow_only("rope.scaling.yarn_log_multiplier", 0);
  const int context = model.count("rope.scaling.original_context_length", kMaxContext,
                                  model.count("context_length", kMaxContext));
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const double log_base = exact::log(read_base(model, "rope.freq_base"));
  const auto pair_with_rotations = [&](double rotations) {
    return pairs * exact::log(context / (rotations * 2 * exact::kPi)) / log_base;
  };
  double first = pair_with_rotations(model.positive("rope.scaling.yarn_beta_fast", 32));
  double last = pair_with_rotations(model.positive("rope.scaling.yarn_beta_slow", 1));
  if (model.flag("rope.scaling.yarn_truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = last == first ? 0.001 : last - first;
  for (std::size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    const double slowed = std::clamp((static_cast<double>(pair) - first) / span, 0.0, 1.0);
    rope.frequencies[pair] *= static_cast<float>(1 - slowed + slowed / factor);
  }
  rope.magnitude = static_cast<float>(yarn_magnitude(factor));
  check_yarn_attn_factor(model, rope.magnitude);
}

/// A factor of 0 is how older files say that there is none.
float read_scaling_factor(const Reader& model) {
  for (const std::string_view key : {"rope.scaling.factor", "rope.scale_linear"}) {
    if (model.number(key, 0) != 0) return model.positive(key);
  }
  return 1;
}

}  // namespace

Config rope_settings(const Config& config, std::string_view layer_type) {
  const Config parameters = config.child("rope_parameters");
  const bool by_type = parameters.has("full_attention") || parameters.has("sliding_attention");
  if (config.has("rope_scaling") && layer_type == "full_attention") {
    return config.child("rope_scaling");
  }
  return by_type || layer_type != "full_attention" ? parameters.child(layer_type) : parameters;
}

void import_rope(const Importer& model, int dimensions) {
  const Config& config = model.config();
  const Config settings = rope_settings(config);
  const Config& base_owner = settings.has("rope_theta") ? settings : config;
  const double base = base_owner.number("rope_theta", kDefaultBase);
  if (base <= 1) base_owner.reject("rope_theta", "a number above 1");
  model.set_count("rope.dimension_count", dimensions);
  model.set_number("rope.freq_base", base);

  const std::string_view type_key = settings.has("rope_type") ? "rope_type" : "type";
  settings.allow_only(type_key, {"default", "linear", "llama3", "yarn"});
  settings.allow_keys({"rope_type",
                       "type",
                       "rope_theta",
                       "partial_rotary_factor",
                       "factor",
                       "original_max_position_embeddings",
                       "max_position_embeddings",
                       "low_freq_factor",
                       "high_freq_factor",
                       "beta_fast",
                       "beta_slow",
                       "truncate",
                       "attention_factor",
                       "attn_factor",
                       "mscale",
                       "mscale_all_dim",
                       "extrapolation_factor",
                       "finetuned",
                       "mrope_section",
                       "mrope_interleaved"});
  const std::string type = settings.has(type_key) ? settings.text(type_key) : "default";
  if (type == "linear") {
    model.set_text("rope.scaling.type", "linear");
    model.set_number("rope.scaling.factor", scaling_factor(settings));
  } else if (type == "llama3") {
    model.put("rope_freqs.weight",
              llama3_divisors(settings, base, dimensions, original_context(config, settings)));
  } else if (type == "yarn") {
    import_yarn(model, settings);
  } else if (!settings.has(type_key) && settings.has("factor")) {
    settings.reject("rope_type", "the kind of scaling that factor is for");
  }
}

void import_whole_head_rope(const Importer& model, int head_size) {
  model.config().allow_only("partial_rotary_factor", {"1", "1.0"});
  rope_settings(model.config()).allow_only("partial_rotary_factor", {"1", "1.0"});
  import_rope(model, head_size);
}

// GGUF has no key for it. llama.cpp stops a pair by dividing its frequency by 1e30.
void import_proportional_rope(const Importer& model, int head_size) {
  const Config settings = rope_settings(model.config());
  settings.allow_only("rope_type", {"default", "proportional"});
  settings.allow_keys({"rope_type", "rope_theta", "partial_rotary_factor", "factor"});
  const bool proportional = !settings.is_absent_or("rope_type", R"("default")");
  if (!proportional) settings.allow_keys({"rope_type", "rope_theta"});
  const double base = settings.number("rope_theta");
  if (base <= 1) settings.reject("rope_theta", "a number above 1");
  const double share = settings.number("partial_rotary_factor", 1);
  if (share < 0 || share > 1) settings.reject("partial_rotary_factor", "a number from 0 to 1");
  std::vector<float> divisors(static_cast<std::size_t>(share * head_size / 2),
                              settings.has("factor") ? scaling_factor(settings) : 1);
  divisors.resize(head_size / 2, 1e30F);
  model.set_count("rope.dimension_count", head_size);
  model.set_number("rope.freq_base", base);
  model.put("rope_freqs.weight",
            formats::make_tensor({}, shape_of(head_size / 2), std::move(divisors)));
}

void import_sliding_rope(const Importer& model, double default_base) {
  const Config settings = rope_settings(model.config(), "sliding_attention");
  settings.allow_only("rope_type", {"default"});
  settings.allow_only("type", {"default"});
  settings.allow_keys({"rope_type", "type", "rope_theta"});
  model.set_number("rope.freq_base_swa", settings.number("rope_theta", default_base));
}

Rope read_plain_rope(const Reader& model, int head_size, RopePairing pairing,
                     std::string_view base_key, std::string_view dimensions_key) {
  const int dimensions = model.count(dimensions_key, head_size, head_size);
  if (dimensions % 2 != 0) {
    model.reject(dimensions_key, fmt::to_string(dimensions), "an even number");
  }
  const float base = read_base(model, base_key);
  Rope rope{.pairing = pairing};
  for (int pair = 0; pair < dimensions / 2; ++pair) {
    rope.frequencies.push_back(static_cast<float>(unscaled_frequency(base, pair, dimensions)));
  }
  return rope;
}

Rope read_rope(const Reader& model, int head_size, RopePairing pairing) {
  Rope rope = read_plain_rope(model, head_size, pairing, "rope.freq_base");
  const std::string type = model.text("rope.scaling.type", "linear");
  const float factor = read_scaling_factor(model);
  if (type == "linear") {
    for (float& frequency : rope.frequencies) frequency /= factor;
  } else if (type == "yarn") {
    apply_yarn(model, factor, rope);
  } else if (type != "none") {
    model.reject("rope.scaling.type", type, "none, linear or yarn", ErrorKind::unsupported);
  }
  rope.magnitude *= model.positive("rope.scaling.attn_factor", 1);

  const std::size_t pairs = rope.frequencies.size();
  const Tensor table = model.optional_tensor("rope_freqs.weight", {pairs});
  const std::vector<float> divisors = table ? formats::to_floats(table) : std::vector(pairs, 1.0F);
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const float frequency = rope.frequencies[pair] /= divisors[pair];
    if (!(frequency >= 0 && frequency <= kMaxFrequency)) {
      fail(ErrorKind::invalid_file,
           "{}: rope scaling gives a frequency of {}; expected 0 to {} radians per position",
           model.source(), frequency, kMaxFrequency);
    }
  }
  return rope;
}

}  // namespace lockstep::model
