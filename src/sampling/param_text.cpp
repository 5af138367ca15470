#include <fmt/ranges.h>

#include "sampling/chain_settings.h"
#include "sampling/param_rows.h"
#include "sampling/param_table.h"
#include "sampling/spelling.h"

namespace lockstep::sampling {
namespace {

constexpr std::string_view kReferenceIntroduction = R"(# Request parameters

<!-- Generated from src/sampling/param_rows.cpp. To refresh it, run test_sampling with
LOCKSTEP_UPDATE_DOCS=1. -->

Each parameter is a JSON field, a member of `lockstep::Params` (with `_` for `.`), and mostly a flag
too. A request wins over flags, flags over the model's `general.sampling.*` keys, and those over the
defaults below. A field's own name wins over its aliases, `null` counts as absent, and an unknown
field is logged and ignored. A list of strings may be given as one string, and each use of its flag
adds one. [sampling.md](sampling.md) explains how the settings work together.
)";

std::string code_list(std::string_view names) {
  return names.empty() ? "" : fmt::format("`{}`", fmt::join(words(names), "`, `"));
}

std::string reference_row(const ParamRow& row) {
  std::string help(row.help);
  if (!row.aliases.empty()) help += fmt::format(" Also {}.", code_list(row.aliases));
  if (!row.model_key.empty()) help += fmt::format(" Model key `{}`.", row.model_key);
  std::string initial = value_text(row, {});
  if (row.name == "samplers") {
    std::erase(initial, '"');
    initial = fmt::format("{}", fmt::join(words(initial, "[],"), "; "));
  }
  const std::string flags = fmt::format("{} {}", row.flags, row.file_flags);
  return fmt::format("| `{}` | {} | {} | `{}` | {} |\n", row.name, code_list(trim(flags)),
                     expected_value(row), initial, help);
}

std::string order_in_force(const Params& params) {
  std::vector<std::string_view> steps;
  if (params.cfg_scale > 1) steps.emplace_back("guidance");
  if (!params.logit_bias->empty() || params.ignore_eos) steps.emplace_back("logit_bias");
  if (!params.expiring_logit_bias->empty()) steps.emplace_back("expiring_logit_bias");
  if (!params.logit_processors.empty()) steps.emplace_back("logit_processors");
  const ChainSettings settings = chain_settings(params);
  if (params.mirostat != 0) {
    steps.insert(steps.end(), {"temperature", "mirostat"});
  } else {
    for (const Stage stage : running_order(*params.samplers)) {
      if (is_on(stage, settings)) steps.push_back(stage_name(stage));
    }
  }
  steps.emplace_back("draw");
  return fmt::format("{}", fmt::join(steps, " -> "));
}

}  // namespace

std::string params_reference() {
  std::string page(kReferenceIntroduction);
  std::string_view group;
  for (const ParamRow& row : param_rows()) {
    if (std::exchange(group, row.group) != row.group) {
      page += fmt::format("\n## {}\n\n| Field | Flags | Value | Default | Meaning |\n", group);
      page += "| --- | --- | --- | --- | --- |\n";
    }
    page += reference_row(row);
  }
  return page;
}

}  // namespace lockstep::sampling

namespace lockstep {

std::string Params::describe() const {
  std::string text;
  for (const sampling::ParamRow& row : sampling::param_rows()) {
    const std::string value = sampling::value_text(row, *this);
    if (row.group == "Sampling" || row.group == "Repetition" ||
        value != sampling::value_text(row, {})) {
      text += fmt::format("{} = {:.200}\n", row.name, value);
    }
  }
  return text + "order: " + sampling::order_in_force(*this) + "\n";
}

}  // namespace lockstep
