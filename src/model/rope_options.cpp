#include "model/rope_options.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/error.h"
#include "model/blueprint.h"

namespace lockstep::model {
namespace {

std::string own_key(const formats::Metadata& metadata, std::string_view key) {
  return metadata.get<std::string>("general.architecture") + "." + std::string(key);
}

std::int64_t context_before_stretching(const formats::Metadata& metadata) {
  for (const char* key : {"rope.scaling.original_context_length", "context_length"}) {
    if (const auto value = metadata.find<std::int64_t>(own_key(metadata, key))) return *value;
  }
  return 0;
}

}  // namespace

void check_rope_options(const RopeOptions& options) {
  const auto require = [](bool holds, std::string_view name, const auto& value,
                          std::string_view expected) {
    if (!holds) fail(ErrorKind::invalid_argument, "{} is {}; expected {}", name, value, expected);
  };
  const std::string& type = options.scaling;
  require(type.empty() || type == "none" || type == "linear" || type == "yarn", "rope_scaling",
          type, "none, linear or yarn");
  require(options.longrope.empty() || options.longrope == "short" || options.longrope == "long",
          "longrope", options.longrope, "short or long");
  require(options.freq_base == 0 || options.freq_base > 1, "rope_freq_base", options.freq_base,
          "a number above 1, or 0 for the model's");
  require(options.yarn_ext_factor <= 1, "yarn_ext_factor", options.yarn_ext_factor, "at most 1");
  require(options.yarn_beta_fast != 0, "yarn_beta_fast", 0, "a number above 0, or -1");
  require(options.yarn_beta_slow != 0, "yarn_beta_slow", 0, "a number above 0, or -1");
  const float factor = stretch_factor(options).value_or(1);
  require(options.freq_scale == 0 || factor == 1 / options.freq_scale, "rope_freq_scale",
          options.freq_scale, "0 beside rope_scale, which sets the same factor");
  require(factor <= kMaxContext && factor * kMaxContext >= 1, "the factor of the rope scaling",
          factor, "2^-25 to 2^25");
  require(type != "none" || factor == 1, "the factor of the rope scaling", factor,
          "1, since rope_scaling is none");
}

bool changes_rope(const RopeOptions& options) {
  return options != RopeOptions{.longrope = options.longrope};
}

std::optional<float> stretch_factor(const RopeOptions& options) {
  if (options.scale > 0) return options.scale;
  if (options.freq_scale > 0) return 1 / options.freq_scale;
  return std::nullopt;
}

RopeOptions pin_long_rope(RopeOptions options, const formats::Gguf& file, int context_length) {
  if (std::ranges::count(file.tensors, kLongFactors, &Tensor::name) == 0) {
    if (options.longrope.empty()) return options;
    fail(ErrorKind::invalid_argument, "longrope is {}, but {} has no LongRoPE", options.longrope,
         file.metadata.source());
  }
  if (options.longrope.empty()) {
    const std::int64_t asked =
        context_length > 0
            ? context_length
            : file.metadata.get<std::int64_t>(own_key(file.metadata, "context_length"));
    options.longrope = asked <= context_before_stretching(file.metadata) ? "short" : "long";
  }
  return options;
}

int context_under(const RopeOptions& options, const formats::Metadata& metadata, int trained) {
  const auto bounded = [](double length) {
    return static_cast<int>(std::clamp<double>(length, 1, kMaxContext));
  };
  if (options.longrope == "short") {
    trained = std::min(trained, bounded(static_cast<double>(context_before_stretching(metadata))));
  }
  const std::optional<float> factor = stretch_factor(options);
  if (!factor) return trained;
  const std::string type =
      options.scaling.empty()
          ? metadata.find<std::string>(own_key(metadata, "rope.scaling.type")).value_or("")
          : options.scaling;
  if (type != "yarn") return trained;
  const std::int64_t original =
      options.yarn_orig_ctx > 0 ? options.yarn_orig_ctx : context_before_stretching(metadata);
  return std::max(trained, bounded(static_cast<double>(original) * *factor));
}

}  // namespace lockstep::model
