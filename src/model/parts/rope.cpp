// RoPE's frequencies, with linear, Llama 3, YaRN and LongRoPE scaling. A setting comes from the
// caller's RopeOptions if they give it, and otherwise from the model's file.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "formats/transform.h"
#include "kernels/elementary.h"
#include "model/parts/parts.h"
#include "model/rope_options.h"

namespace lockstep::model {
namespace {

constexpr double kDefaultBase = 10000;
/// In radians per position. With kMaxContext it keeps angles where exact::sin() is accurate.
constexpr double kMaxFrequency = 4;
constexpr double kMaxYarnStrength = 100;
constexpr std::string_view kShortFactors = "rope_factors_short.weight";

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
  model.set_count(kOriginalContextKey, context);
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
  // llama.cpp ignores yarn_attn_factor, but multiplies its own magnitude by this key.
  const double own = model.has_key(kYarnStrengthKey) ? 1 : usual;
  if (magnitude != own) model.set_number("rope.scaling.attn_factor", magnitude / own);
}

/// Returns the base.
double import_unscaled_rope(const Importer& model, const Config& settings, int dimensions) {
  const Config& owner = settings.has("rope_theta") ? settings : model.config();
  const double base = owner.number("rope_theta", kDefaultBase);
  if (base <= 1) owner.reject("rope_theta", "a number above 1");
  model.set_count("rope.dimension_count", dimensions);
  model.set_number("rope.freq_base", base);
  return base;
}

Tensor long_rope_divisors(const Config& settings, std::string_view key, int pairs) {
  settings[key].array();
  std::vector<float> divisors =
      settings[key].map([](const JsonReader& item) { return static_cast<float>(item.number()); });
  if (std::ssize(divisors) != pairs || std::ranges::min(divisors) <= 0) {
    settings.reject(key, fmt::format("{} numbers above 0", pairs));
  }
  return formats::make_tensor({}, shape_of(pairs), std::move(divisors));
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

/// A factor of 0 is how older files say that there is none.
float read_scaling_factor(const Reader& model) {
  for (const std::string_view key : {"rope.scaling.factor", "rope.scale_linear"}) {
    if (model.number(key, 0) != 0) return model.positive(key);
  }
  return 1;
}

struct Scaling {
  float factor = 1;
  float yarn_share = 0;  // 0 is linear scaling
  bool is_yarn_in_file = false;
};

Scaling read_scaling(const Reader& model) {
  const std::string own = model.text("rope.scaling.type", "linear");
  if (own != "none" && own != "linear" && own != "yarn" &&
      !(own == "longrope" && model.has(kLongFactors))) {
    model.reject("rope.scaling.type", own, "none, linear or yarn", ErrorKind::unsupported);
  }
  const RopeOptions& options = model.rope_options();
  const std::string& type = options.scaling.empty() ? own : options.scaling;
  Scaling scaling{.factor = read_scaling_factor(model), .is_yarn_in_file = own == "yarn"};
  if (scaling.is_yarn_in_file) model.allow_only("rope.scaling.yarn_ext_factor", 1);
  if (type == "none") scaling.factor = 1;
  // Unlike llama.cpp, this takes a factor from the options even if the file says none.
  if (const std::optional<float> given = stretch_factor(options)) scaling.factor = *given;
  scaling.yarn_share = options.yarn_ext_factor >= 0 ? options.yarn_ext_factor
                       : type == "yarn"             ? 1
                                                    : 0;
  return scaling;
}

/// Whether the ends of YaRN's range are rounded to whole pairs. gpt-oss does not round them, but
/// its published GGUF files are older than the key that says so. They are known by their settings.
bool rounds_yarn_range(const Reader& model) {
  const bool is_published_gpt_oss = model.architecture() == "gpt-oss" &&
                                    read_scaling_factor(model) == 32 &&
                                    read_original_context(model) == 4096;
  return model.flag("rope.scaling.yarn_truncate", !is_published_gpt_oss);
}

/// Slows the pairs that rotated less than once in the original context, keeps the fast ones, and
/// blends those between.
void apply_yarn(const Reader& model, const Scaling& scaling, float base, Rope& rope) {
  const RopeOptions& options = model.rope_options();
  const int context =
      options.yarn_orig_ctx > 0 ? options.yarn_orig_ctx : read_original_context(model);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_with_rotations = [&](float given, std::string_view key, float usual) {
    const double rotations = given > 0 ? given : model.positive(key, usual);
    return pairs * exact::log(context / (rotations * 2 * exact::kPi)) / exact::log(base);
  };
  double first = pair_with_rotations(options.yarn_beta_fast, "rope.scaling.yarn_beta_fast", 32);
  double last = pair_with_rotations(options.yarn_beta_slow, "rope.scaling.yarn_beta_slow", 1);
  if (rounds_yarn_range(model)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double span = last == first ? 0.001 : last - first;
  for (std::size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    const double ramp = std::clamp((static_cast<double>(pair) - first) / span, 0.0, 1.0);
    const double slowed = ramp + (1 - ramp) * (1.0 - scaling.yarn_share);
    rope.frequencies[pair] *= static_cast<float>(1 - slowed + slowed / scaling.factor);
  }
}

/// What each frequency is divided by last, if the file has such a table.
Tensor read_divisors(const Reader& model, std::size_t pairs) {
  if (!model.has(kLongFactors)) return model.optional_tensor("rope_freqs.weight", {pairs});
  const Tensor for_long = model.tensor(kLongFactors, {pairs});
  const Tensor for_short = model.tensor(kShortFactors, {pairs});
  return model.rope_options().longrope == "short" ? for_short : for_long;
}

Rope unscaled_rope(const Reader& model, int head_size, RopePairing pairing, float base,
                   std::string_view dimensions_key) {
  const int dimensions = model.count(dimensions_key, head_size, head_size);
  if (dimensions % 2 != 0) {
    model.reject(dimensions_key, fmt::to_string(dimensions), "an even number");
  }
  Rope rope{.pairing = pairing};
  for (int pair = 0; pair < dimensions / 2; ++pair) {
    rope.frequencies.push_back(static_cast<float>(unscaled_frequency(base, pair, dimensions)));
  }
  return rope;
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
  const double base = import_unscaled_rope(model, settings, dimensions);
  if (!model.has_key(kScaleGrowthKey)) settings.allow_only("llama_4_scaling_beta", {});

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
                       "llama_4_scaling_beta",
                       "finetuned",
                       "mrope_section",
                       "interleaved",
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

void import_long_rope(const Importer& model, int dimensions) {
  const Config& config = model.config();
  const Config settings = rope_settings(config);
  settings.allow_keys({"rope_type", "type", "rope_theta", "partial_rotary_factor", "factor",
                       "original_max_position_embeddings", "attention_factor", "short_factor",
                       "long_factor"});
  import_unscaled_rope(model, settings, dimensions);
  model.put(kLongFactors, long_rope_divisors(settings, "long_factor", dimensions / 2));
  model.put(kShortFactors, long_rope_divisors(settings, "short_factor", dimensions / 2));
  const int context = original_context(config, settings);
  const double factor = settings.has("factor") ? scaling_factor(settings)
                                               : config.number("max_position_embeddings") / context;
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + exact::log(factor) / exact::log(context));
  model.set_count(kOriginalContextKey, context);
  model.set_number("rope.scaling.attn_factor", settings.number("attention_factor", usual));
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

void import_rope_sections(const Importer& model, const std::vector<int>& usual) {
  const Config settings = rope_settings(model.config());
  std::vector<std::int32_t> sections =
      settings.has("mrope_section") ? settings.integers("mrope_section") : usual;
  sections.resize(4);
  model.set_counts("rope.dimension_sections", sections);
}

void read_rope_sections(const Reader& model, std::vector<int> usual, Rope& rope) {
  std::vector<int> sections = std::move(usual);
  // The first two are Ollama's names.
  for (const char* name : {"mrope_sections", "rope.mrope_section", "rope.dimension_sections"}) {
    const std::string key = fmt::format("{}.{}", model.architecture(), name);
    if (model.metadata().contains(key)) sections = model.metadata().get_array<std::int32_t>(key);
  }
  sections.resize(3);
  for (int pair = 0; pair < std::ssize(rope.frequencies); ++pair) {
    const int turn = pair % 3;
    const bool is_spatial = turn > 0 && pair / 3 < sections[turn];
    rope.axes.push_back(!is_spatial ? Axis::time : turn == 1 ? Axis::row : Axis::column);
  }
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
  return unscaled_rope(model, head_size, pairing, read_base(model, base_key), dimensions_key);
}

int read_original_context(const Reader& model) {
  return model.count(kOriginalContextKey, kMaxContext, model.count("context_length", kMaxContext));
}

double read_yarn_magnitude(const Reader& model, double strength) {
  if (!(strength >= 0 && strength <= kMaxYarnStrength)) {
    model.reject(kYarnStrengthKey, fmt::format("a strength of {}", strength),
                 fmt::format("0 to {}", kMaxYarnStrength));
  }
  const Scaling scaling = read_scaling(model);
  return scaling.yarn_share != 0 ? yarn_magnitude(scaling.factor, strength) : 1;
}

Rope read_rope(const Reader& model, int head_size, RopePairing pairing,
               std::optional<YarnStrengths> strengths) {
  const RopeOptions& options = model.rope_options();
  const float own_base = read_base(model, "rope.freq_base");
  const float base = options.freq_base > 0 ? options.freq_base : own_base;
  Rope rope = unscaled_rope(model, head_size, pairing, base, "rope.dimension_count");
  const Scaling scaling = read_scaling(model);
  if (scaling.yarn_share == 0) {
    for (float& frequency : rope.frequencies) frequency /= scaling.factor;
    if (options.yarn_orig_ctx > 0 || options.yarn_beta_fast > 0 || options.yarn_beta_slow > 0) {
      notify(LogLevel::warning,
             "YaRN's context and betas have no effect unless rope_scaling is yarn");
    }
  } else {
    if (!strengths) model.allow_only(kYarnStrengthKey, 0);
    const auto [above, below] = strengths.value_or(YarnStrengths());
    apply_yarn(model, scaling, base, rope);
    rope.magnitude =
        static_cast<float>(read_yarn_magnitude(model, above) / read_yarn_magnitude(model, below));
    if (scaling.is_yarn_in_file) {
      check_yarn_attn_factor(model, static_cast<float>(yarn_magnitude(read_scaling_factor(model))));
    }
  }
  // With YaRN in the file this key corrects YaRN's magnitude, so it goes if the options end YaRN.
  const float correction = model.positive("rope.scaling.attn_factor", 1);
  if (scaling.yarn_share != 0 || !scaling.is_yarn_in_file) rope.magnitude *= correction;
  if (options.yarn_attn_factor >= 0) rope.magnitude *= options.yarn_attn_factor;

  const std::size_t pairs = rope.frequencies.size();
  const Tensor table = read_divisors(model, pairs);
  const std::vector<float> divisors = table ? formats::to_floats(table) : std::vector(pairs, 1.0F);
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const float frequency = rope.frequencies[pair] /= divisors[pair];
    if (!(frequency >= 0 && frequency <= kMaxFrequency)) {
      fail(changes_rope(options) ? ErrorKind::invalid_argument : ErrorKind::invalid_file,
           "{}: rope scaling gives a frequency of {}; expected 0 to {} radians per position",
           model.source(), frequency, kMaxFrequency);
    }
  }
  return rope;
}

}  // namespace lockstep::model
