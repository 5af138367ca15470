// Changes to how a model encodes positions (RoPE), mostly to stretch it over a longer context.
#pragma once

#include <string>

namespace lockstep {

/// All but the last mean what llama.cpp's flags of the same names do, and each default leaves the
/// model's own setting. Layers that have a RoPE of their own for a sliding window keep it.
struct RopeOptions {
  std::string scaling;   ///< "none", "linear" or "yarn".
  float scale = 0;       ///< The factor by which the context is stretched.
  float freq_scale = 0;  ///< The reciprocal of that factor, as another way to give it.
  float freq_base = 0;
  int yarn_orig_ctx = 0;  ///< The context before it was stretched.
  /// The share of YaRN in the scaling, from 0 for linear scaling to 1.
  float yarn_ext_factor = -1;
  float yarn_attn_factor = -1;  ///< Multiplies the rotated parts of queries and keys.
  /// YaRN keeps the pairs that rotate more often than this in the original context.
  float yarn_beta_fast = -1;
  /// It slows by the whole factor those that rotate less often than this.
  float yarn_beta_slow = -1;
  /// Which factors a model with LongRoPE uses, "short" or "long". Empty is short only if the
  /// context length is set to the original context or less. A fitted length never decides it.
  std::string longrope;

  bool operator==(const RopeOptions&) const = default;
};

}  // namespace lockstep
