#include "server/models/model_report.h"

#include <utility>

namespace lockstep::server {

ServedModel served_model(Engine& engine) {
  return {.task = task_name(Task::generate),
          .facts = engine.info().facts,
          .tokenizer = engine.tokenizer(),
          .context_length = engine.options().context_length,
          .engine = &engine};
}

ServedModel served_model(const Embedder& embedder, Task task) {
  return {.task = task_name(task),
          .facts = embedder.facts(),
          .tokenizer = embedder.tokenizer(),
          .context_length = embedder.context_length(),
          .embedder = &embedder};
}

ServedModel served_model(const ModelPreview& preview) {
  const ModelReport& report = preview.report;
  return {.task = report.task,
          .name = report.served_name(),
          .aliases = report.aliases,
          .facts = report.facts,
          .tokenizer = preview.tokenizer,
          .context_length = report.context_length};
}

ModelPreview preview_of(const ServedModel& model, ModelReport report) {
  return {std::move(report), model.tokenizer,
          model.engine != nullptr ? model.engine->options() : EngineOptions()};
}

void add_counters(const Status& from, Status& to) {
  for (const auto counter :
       {&Status::steps, &Status::evaluated_tokens, &Status::prompt_tokens, &Status::cached_tokens,
        &Status::generated_tokens, &Status::drafted_tokens, &Status::accepted_tokens,
        &Status::evictions, &Status::pauses, &Status::disk_loads, &Status::media_encodes,
        &Status::expert_hits, &Status::expert_misses, &Status::expert_read_bytes}) {
    to.*counter += from.*counter;
  }
}

void Activity::add(const Engine& engine) {
  const Status status = engine.status();
  Status& sum = engines ? *engines : engines.emplace();
  add_counters(status, sum);
  sum.running += status.running;
  sum.waiting += status.waiting;
  sum.state_bytes += status.state_bytes;
  sum.cache_entries += status.cache_entries;
  context_bytes += engine.info().memory.context_bytes;
}

}  // namespace lockstep::server
