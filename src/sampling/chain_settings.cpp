#include "sampling/chain_settings.h"

#include <algorithm>

#include "options/tables.h"

namespace lockstep::sampling {
namespace {

struct ChainField {
  std::string_view name;
  std::variant<int ChainSettings::*, float ChainSettings::*, bool ChainSettings::*> member;
  const options::Row<Params>* row = options::table<Params>().find(name);
};

const std::array<ChainField, kChainFields>& chain_fields() {
  static const std::array<ChainField, kChainFields> fields = {{
      {"min_keep", &ChainSettings::min_keep},
      {"top_k", &ChainSettings::top_k},
      {"top_p", &ChainSettings::top_p},
      {"min_p", &ChainSettings::min_p},
      {"tfs_z", &ChainSettings::tfs_z},
      {"typical_p", &ChainSettings::typical_p},
      {"top_n_sigma", &ChainSettings::top_n_sigma},
      {"temperature", &ChainSettings::temperature},
      {"dynatemp_range", &ChainSettings::dynatemp_range},
      {"dynatemp_exponent", &ChainSettings::dynatemp_exponent},
      {"repeat_last_n", &ChainSettings::repeat_last_n},
      {"repeat_penalty", &ChainSettings::repeat_penalty},
      {"frequency_penalty", &ChainSettings::frequency_penalty},
      {"presence_penalty", &ChainSettings::presence_penalty},
      {"dry_multiplier", &ChainSettings::dry_multiplier},
      {"dry_base", &ChainSettings::dry_base},
      {"dry_allowed_length", &ChainSettings::dry_allowed_length},
      {"dry_penalty_last_n", &ChainSettings::dry_penalty_last_n},
      {"mirostat", &ChainSettings::mirostat},
      {"mirostat_tau", &ChainSettings::mirostat_tau},
      {"mirostat_eta", &ChainSettings::mirostat_eta},
      {"xtc_probability", &ChainSettings::xtc_probability},
      {"xtc_threshold", &ChainSettings::xtc_threshold},
      {"adaptive_target", &ChainSettings::adaptive_target},
      {"adaptive_decay", &ChainSettings::adaptive_decay},
      {"adaptive_updt_w_cur", &ChainSettings::adaptive_updt_w_cur},
  }};
  return fields;
}

}  // namespace

ChainSettings chain_settings(const Params& params) {
  ChainSettings settings{};
  for (const ChainField& field : chain_fields()) {
    std::visit(
        [&]<class T>(T ChainSettings::*member) {
          settings.*member = *std::get<const T*>(field.row->field.view(params));
        },
        field.member);
  }
  if (params.repetition_penalty > 0) settings.repeat_penalty = 1;
  return settings;
}

std::optional<std::size_t> find_chain_field(std::string_view name) {
  const auto* row = options::table<Params>().find(name);
  for (std::size_t i = 0; i < kChainFields; ++i) {
    if (chain_fields()[i].row == row) return i;
  }
  return std::nullopt;
}

bool is_whole_field(std::size_t field) {
  return !std::holds_alternative<float ChainSettings::*>(chain_fields()[field].member);
}

ChainSettings with_offsets(ChainSettings settings, const ChainOffsets& offsets) {
  for (std::size_t i = 0; i < kChainFields; ++i) {
    if (offsets[i] == 0) continue;
    const options::Range& range = chain_fields()[i].row->range;
    std::visit(
        [&]<class T>(T ChainSettings::*member) {
          const double low = std::max<double>(range.min, std::numeric_limits<T>::lowest());
          const double high = std::min<double>(range.max, std::numeric_limits<T>::max());
          settings.*member = static_cast<T>(std::clamp(settings.*member + offsets[i], low, high));
        },
        chain_fields()[i].member);
  }
  return settings;
}

bool is_on(Stage stage, const ChainSettings& settings) {
  switch (stage) {
    case Stage::penalties:
      return settings.repeat_last_n != 0 &&
             (settings.repeat_penalty != 1 || settings.frequency_penalty != 0 ||
              settings.presence_penalty != 0);
    case Stage::dry:
      return settings.dry_multiplier != 0 && settings.dry_base >= 1 &&
             settings.dry_penalty_last_n != 0;
    case Stage::top_n_sigma: return settings.top_n_sigma > 0;
    case Stage::top_k: return settings.top_k > 0;
    case Stage::tfs_z: return settings.tfs_z < 1;
    case Stage::typ_p: return settings.typical_p < 1;
    case Stage::top_p: return settings.top_p < 1;
    case Stage::min_p: return settings.min_p > 0;
    case Stage::xtc: return settings.xtc_probability > 0 && settings.xtc_threshold <= 0.5F;
    case Stage::temperature: return settings.temperature != 1 || settings.dynatemp_range > 0;
    case Stage::adaptive_p: return settings.adaptive_target >= 0;
    case Stage::infill: return true;
  }
  return false;
}

std::vector<Stage> running_order(std::span<const Stage> listed) {
  std::vector<Stage> order(listed.begin(), listed.end());
  if (std::erase(order, Stage::adaptive_p) > 0) order.push_back(Stage::adaptive_p);
  return order;
}

}  // namespace lockstep::sampling
