// The members of the public Params. They are here, and not beside its table in options/, because
// checking and describing the parameters takes the sampler's knowledge.

#include <fmt/ranges.h>

#include "options/tables.h"
#include "sampling/chain_settings.h"
#include "sampling/stages/bias_script.h"

namespace lockstep {
namespace {

std::vector<std::string_view> constraints_in(const Params& params) {
  std::vector<std::string_view> given;
  if (!params.grammar->empty()) given.emplace_back("grammar");
  if (!params.json_schema->empty()) given.emplace_back("json_schema");
  if (!params.regex->empty()) given.emplace_back("regex");
  if (!params.choices->empty()) given.emplace_back("choices");
  return given;
}

std::string order_in_force(const Params& params) {
  std::vector<std::string_view> steps;
  if (params.cfg_scale > 1) steps.emplace_back("guidance");
  if (!params.logit_bias->empty() || params.ignore_eos) steps.emplace_back("logit_bias");
  if (!params.expiring_logit_bias->empty()) steps.emplace_back("expiring_logit_bias");
  if (params.min_tokens > 0) steps.emplace_back("min_tokens");
  if (params.repetition_penalty > 0) steps.emplace_back("repetition_penalty");
  if (!params.logit_processors.empty()) steps.emplace_back("logit_processors");
  const sampling::ChainSettings settings = sampling::chain_settings(params);
  if (params.mirostat != 0) {
    steps.insert(steps.end(), {"temperature", "mirostat"});
  } else {
    for (const Stage stage : sampling::running_order(*params.samplers)) {
      if (is_on(stage, settings)) steps.push_back(options::stage_name(stage));
    }
  }
  steps.emplace_back("draw");
  return fmt::format("{}", fmt::join(steps, " -> "));
}

}  // namespace

Params Params::from_json(std::string_view json) {
  const JsonReader request = JsonReader::parse(json, "the request");
  Params params = options::read_params(request);
  request.warn_of_unread();
  params.validate();
  return params;
}

std::string Params::to_json() const {
  return dump_json(options::to_json(*this, options::Fields::set));
}

void Params::set(std::string_view name, std::string_view value) {
  const auto* row = options::table<Params>().find(name == "logprobs" ? "n_probs" : name);
  if (row == nullptr) fail(ErrorKind::invalid_argument, "there is no parameter \"{:.80}\"", name);
  Params changed = *this;  // A refused value leaves the old one.
  row->parse(value, changed);
  row->check(changed);
  *this = std::move(changed);
}

Params Params::over(const Params& fallback) const {
  Params layered = *this;
  for (const auto& row : options::table<Params>()) {
    if (!row.is_set(*this) && row.is_set(fallback)) row.copy(fallback, layered);
  }
  // The constraints exclude one another, so one given here replaces any kind of the fallback's.
  if (!constraints_in(*this).empty()) {
    layered.grammar = grammar;
    layered.grammar_root = grammar_root;
    layered.json_schema = json_schema;
    layered.regex = regex;
    layered.choices = choices;
  }
  // Likewise, either penalty given here replaces the fallback's other one.
  if (repeat_penalty.is_set()) layered.repetition_penalty = repetition_penalty;
  if (lora->empty()) layered.lora = fallback.lora;
  if (logit_processors.empty()) layered.logit_processors = fallback.logit_processors;
  return layered;
}

void Params::validate() const {
  options::check_ranges(*this);
  if (const auto given = constraints_in(*this); given.size() > 1) {
    fail(ErrorKind::invalid_argument, "{} are given together; expected at most one of them",
         fmt::join(given, " and "));
  }
  if (grammar_lazy && grammar_triggers->empty()) {
    fail(ErrorKind::invalid_argument, "grammar_lazy is true, but grammar_triggers is empty");
  }
  sampling::parse_bias_script(*expiring_logit_bias);
}

std::string Params::describe() const {
  std::string text;
  for (const auto& row : options::table<Params>()) {
    const Json value = row.write(*this);
    if (row.group == "Sampling" || row.group == "Repetition" || value != row.write({})) {
      text += fmt::format("{} = {:.200}\n", row.name, dump_json(value));
    }
  }
  return text + "order: " + order_in_force(*this) + "\n";
}

}  // namespace lockstep
