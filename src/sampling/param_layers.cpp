#include <fmt/format.h>

#include <random>

#include "base/log.h"
#include "formats/metadata.h"
#include "sampling/param_rows.h"
#include "sampling/param_table.h"

namespace lockstep::sampling {

Params params_from_metadata(const formats::Metadata& metadata) {
  Params params;
  for (const ParamRow& row : param_rows()) {
    const std::string key = fmt::format("general.sampling.{}", row.model_key);
    if (row.model_key.empty() || !metadata.contains(key)) continue;
    try {
      const bool is_text = metadata.value(key)->type == formats::ValueType::string;
      params.set(row.name, is_text ? metadata.get<std::string>(key)
                                   : fmt::format("{}", metadata.get<double>(key)));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;
      notify(LogLevel::warning, "ignoring {} in {}: {}", key, metadata.source(), error.what());
    }
  }
  return params;
}

bool asks_for_random_seed(const Params& params) {
  constexpr std::int64_t kUnsignedMinusOne = 0xFFFFFFFF;
  return params.seed == -1 || params.seed == kUnsignedMinusOne;
}

void pin_seed(Params& params) {
  if (!asks_for_random_seed(params)) return;
  std::random_device device;
  // 31 bits fit every client's integers.
  params.seed = std::uniform_int_distribution<std::int32_t>()(device);
}

}  // namespace lockstep::sampling

namespace lockstep {

Params Params::over(const Params& fallback) const {
  Params layered = *this;
  // The constraints exclude one another, so one given here replaces any kind of the fallback's.
  const bool constrained =
      !grammar->empty() || !json_schema->empty() || !regex->empty() || !choices->empty();
  for (const sampling::ParamRow& row : sampling::param_rows()) {
    std::visit(
        [&](auto member) {
          if (!(this->*member).is_set()) layered.*member = fallback.*member;
        },
        row.member);
  }
  if (constrained) {
    layered.grammar = grammar;
    layered.grammar_root = grammar_root;
    layered.json_schema = json_schema;
    layered.regex = regex;
    layered.choices = choices;
  }
  if (logit_processors.empty()) layered.logit_processors = fallback.logit_processors;
  return layered;
}

}  // namespace lockstep
