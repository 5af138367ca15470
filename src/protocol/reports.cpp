#include "protocol/reports.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "lockstep/version.h"

namespace lockstep::protocol {
namespace {

/// The rows of llama.cpp's memory breakdown, in MiB.
Json breakdown_json(const MemoryPlan& plan) {
  const auto mebibytes = [](std::uint64_t bytes) { return static_cast<double>(bytes) / kMiB; };
  const auto row_of = [&](std::string_view name, const auto& use) -> Json {
    return {{"device", name},
            {"model", mebibytes(use.model_bytes)},
            {"context", mebibytes(use.context_bytes)},
            {"compute", mebibytes(use.compute_bytes)},
            {"self", mebibytes(use.model_bytes + use.context_bytes + use.compute_bytes)}};
  };
  Json rows = Json::array();
  for (const DeviceMemory& gpu : plan.devices) {
    const double available = mebibytes(gpu.available_bytes);
    Json& row = rows.emplace_back(row_of(gpu.name, gpu));
    row.update({{"total", mebibytes(gpu.capacity_bytes)},
                {"free", available - mebibytes(gpu.total_bytes())},
                {"unaccounted", mebibytes(gpu.capacity_bytes) - available},
                {"margin", mebibytes(gpu.margin_bytes)},
                {"layers", gpu.layers},
                {"description", gpu.description}});
  }
  rows.push_back(row_of("host", plan));
  return rows;
}

Json bench_result_json(const BenchResult& result) {
  const BenchTest& test = result.test;
  Json json = {{"test", test_name(test)},
               {"parallel", test.parallel},
               {"depth", test.depth},
               {"tokens_per_second", result.both.tokens_per_second},
               {"tokens_per_second_stddev", result.both.tokens_per_second_stddev},
               {"ms_per_step", ms_per_step(result)},
               {"repeats", result.repeats}};
  if (test.prompt_tokens > 0 && test.steps > 0) {
    json.update({{"is_pp_shared", test.shared_prompt},
                 {"t_pp", result.prompt.seconds},
                 {"t_tg", result.generation.seconds},
                 {"t", result.both.seconds},
                 {"speed_pp", result.prompt.tokens_per_second},
                 {"speed_tg", result.generation.tokens_per_second},
                 {"speed", result.both.tokens_per_second}});
  }
  return json;
}

}  // namespace

Json facts_json(const ModelFacts& facts) {
  Json json = {{"model", facts.name},
               {"path", facts.path.string()},
               {"architecture", facts.architecture},
               {"quant", facts.quant},
               {"runner", facts.runner},
               {"parameters", facts.parameters},
               {"file_bytes", facts.file_bytes},
               {"layers", facts.layers},
               {"width", facts.width},
               {"vocabulary_size", facts.vocabulary_size},
               {"trained_context", facts.trained_context}};
  if (!facts.longrope.empty()) json["longrope"] = facts.longrope;
  json.update(drafter_json(facts));
  return json;
}

Json drafter_json(const ModelFacts& facts) {
  Json json = Json::object();
  if (!facts.drafter.empty()) {
    json["drafter"] = {{"kind", facts.drafter_kind},
                       {"path", facts.drafter.string()},
                       {"quant", facts.drafter_quant}};
  }
  if (!facts.why_no_drafter.empty()) json["why_no_drafter"] = facts.why_no_drafter;
  return json;
}

Json modalities_json(const ModelFacts& facts) {
  return {{"vision", facts.reads_images}, {"audio", facts.reads_audio}};
}

Json info_json(const ModelInfo& info) {
  const MemoryPlan& plan = info.memory;
  Json json = facts_json(info.facts);
  json.update({{"modalities", modalities_json(info.facts)},
               {"context_length", plan.context_length},
               {"sequences", plan.sequences},
               {"memory",
                {{"model_bytes", plan.model_bytes},
                 {"context_bytes", plan.context_bytes},
                 {"compute_bytes", plan.compute_bytes},
                 {"other_bytes", plan.other_bytes},
                 {"total_bytes", plan.total_bytes()},
                 {"available_bytes", plan.available_bytes},
                 {"margin_bytes", plan.margin_bytes}}},
               {"breakdown", breakdown_json(plan)},
               {"host_expert_layers", plan.host_expert_layers},
               {"expert_bytes", plan.expert_bytes},
               {"expert_cache_bytes", plan.expert_cache_bytes},
               {"expert_read_bytes_per_token", plan.expert_read_bytes_per_token},
               {"fits", plan.fits()},
               {"largest_context", plan.largest_context},
               {"largest_context_q4_0", plan.largest_context_q4_0}});
  return json;
}

std::string test_name(const BenchTest& test) {
  if (test.rewind) return fmt::format("rows{}", test.rows);
  if (test.steps == 0) return fmt::format("pp{}", test.prompt_tokens);
  if (test.prompt_tokens == 0) return fmt::format("tg{}", test.steps);
  return fmt::format("pp{}+tg{}", test.prompt_tokens, test.steps);
}

double ms_per_step(const BenchResult& result) {
  return 1000 * result.both.seconds / (result.prompt_steps + result.test.steps);
}

Json bench_json(const Engine& engine, std::span<const BenchResult> results) {
  const EngineOptions& options = engine.options();
  const auto& [facts, memory] = engine.info();
  Json list = Json::array();
  for (const BenchResult& result : results) list.push_back(bench_result_json(result));
  return {{"release", version()},
          {"model", facts.name},
          {"architecture", facts.architecture},
          {"quant", facts.quant},
          {"parameters", facts.parameters},
          {"model_bytes", memory.model_bytes},
          {"runner", options.runner},
          {"isa", options.isa},
          {"threads", options.threads},
          {"batch_size", options.batch_size},
          {"cache_type_k", options.cache_type_k},
          {"cache_type_v", options.cache_type_v},
          {"results", std::move(list)}};
}

Json verdict_json(const Verdict& verdict) {
  Json json = {
      {"match", verdict.matches()},
      {"exact", verdict.exact},
      {"tokens_matched", verdict.tokens},
      {"other_settings", verdict.other_settings},
      {"unchecked", verdict.unchecked},
      {"timings",
       {{"prompt_ms", verdict.timings.prompt_ms}, {"predicted_ms", verdict.timings.predicted_ms}}}};
  const std::optional<Mismatch>& found = verdict.mismatch;
  if (found && found->kind == Mismatch::Kind::field) {
    const auto value_json = [](const std::string& value) {
      return value.empty() ? Json() : parse_json(value, "the field");
    };
    json["mismatch"] = {{"kind", "field"},
                        {"choice", found->choice},
                        {"field", found->field},
                        {"recorded", value_json(found->recorded_value)},
                        {"generated", value_json(found->generated_value)}};
  } else if (found) {
    constexpr const char* kKinds[] = {"token", "text", "prompt"};
    const auto token_json = [](std::optional<Token> token) {
      return token ? Json(*token) : Json();
    };
    json["mismatch"] = {{"kind", kKinds[static_cast<int>(found->kind)]},
                        {"choice", found->choice},
                        {"index", found->index},
                        {"recorded", token_json(found->recorded)},
                        {"generated", token_json(found->generated)}};
  }
  return json;
}

Json perplexity_json(const Perplexity& result) {
  Json json = {{"perplexity", result.perplexity.value},
               {"perplexity_error", result.perplexity.error},
               {"chunks", result.chunks},
               {"scored_tokens", result.scored_tokens}};
  if (const auto& comparison = result.comparison) {
    json.update({{"reference_perplexity", comparison->reference_perplexity.value},
                 {"reference_perplexity_error", comparison->reference_perplexity.error},
                 {"kl_divergence", comparison->kl_divergence.value},
                 {"kl_divergence_error", comparison->kl_divergence.error},
                 {"same_top_token", comparison->same_top_token}});
  }
  return json;
}

Json selftest_json(const Selftest& result) {
  Json sets = Json::array();
  for (const IsaSelftest& isa : result.instruction_sets) {
    sets.push_back({{"isa", isa.isa}, {"checks", isa.checks}, {"failures", isa.failures}});
  }
  return {{"passed", result.passed()},
          {"release", version()},
          {"arithmetic_version", result.arithmetic_version},
          {"instruction_sets", std::move(sets)}};
}

Json status_json(const Status& status) {
  return {{"running", status.running},
          {"waiting", status.waiting},
          {"state_bytes", status.state_bytes},
          {"cache_entries", status.cache_entries},
          {"steps", status.steps},
          {"evaluated_tokens", status.evaluated_tokens},
          {"prompt_tokens", status.prompt_tokens},
          {"cached_tokens", status.cached_tokens},
          {"generated_tokens", status.generated_tokens},
          {"drafted_tokens", status.drafted_tokens},
          {"accepted_tokens", status.accepted_tokens},
          {"evictions", status.evictions},
          {"pauses", status.pauses},
          {"disk_loads", status.disk_loads},
          {"media_encodes", status.media_encodes},
          {"expert_hits", status.expert_hits},
          {"expert_misses", status.expert_misses},
          {"expert_read_bytes", status.expert_read_bytes}};
}

Json models_json(std::span<const CachedModel> models) {
  Json list = Json::array();
  for (const CachedModel& model : models) {
    list.push_back({{"name", model.name}, {"path", model.path.string()}, {"bytes", model.bytes}});
  }
  return list;
}

}  // namespace lockstep::protocol
