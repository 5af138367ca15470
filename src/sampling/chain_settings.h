// The settings of the sampler's stages as plain numbers, which a bias script can offset at each
// step.

#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "lockstep/params.h"

namespace lockstep::sampling {

/// The numbers that the stages read at one step: the fields of Params that a bias script may
/// offset.
struct ChainSettings {
  int min_keep, top_k;
  float top_p, min_p, tfs_z, typical_p, top_n_sigma;
  float temperature, dynatemp_range, dynatemp_exponent;
  int repeat_last_n;
  float repeat_penalty, frequency_penalty, presence_penalty;
  float dry_multiplier, dry_base;
  int dry_allowed_length, dry_penalty_last_n;
  int mirostat;
  float mirostat_tau, mirostat_eta;
  float xtc_probability, xtc_threshold;
  float adaptive_target, adaptive_decay;
  bool adaptive_updt_w_cur;
};

constexpr std::size_t kChainFields = 26;

/// An amount to add to each field.
using ChainOffsets = std::array<double, kChainFields>;

ChainSettings chain_settings(const Params& params);

/// The index of the field with this parameter name or alias.
std::optional<std::size_t> find_chain_field(std::string_view name);

/// Whether the field is an integer or a boolean.
bool is_whole_field(std::size_t field);

/// Each sum is clamped to its parameter's range.
ChainSettings with_offsets(ChainSettings settings, const ChainOffsets& offsets);

/// Whether the stage does anything with these settings.
bool is_on(Stage stage, const ChainSettings& settings);

/// The stages as listed, but with adaptive-p once and last.
std::vector<Stage> running_order(std::span<const Stage> listed);

}  // namespace lockstep::sampling
