#include "api/loader.h"

#include <algorithm>
#include <climits>

#include "api/memory_plan.h"
#include "base/error.h"
#include "base/file.h"
#include "base/float_mode.h"
#include "base/log.h"
#include "base/machine.h"
#include "drafting/auto_drafter.h"
#include "kernels/kernels.h"

namespace lockstep::api {
namespace {

// Fitted to the resident size measured with vocabularies of 49,000 and 152,000 tokens.
constexpr std::uint64_t kProgramBytes = 16 * kMiB;
constexpr std::uint64_t kBytesPerVocabularyToken = 200;
// A row takes memory only once a step has returned it, and few steps return more than this.
constexpr int kUsualLogitRows = 16;
constexpr int kMaxCheckpointSpacing = 1 << 27;  // so that a position plus this fits an int

void check_range(std::string_view name, int value, int least, int most) {
  if (value < least || value > most) {
    fail(ErrorKind::invalid_argument, "{} is {}; expected a value from {} to {}", name, value,
         least, most);
  }
}

formats::TensorType cache_type(std::string_view option, std::string_view name) {
  if (name == "f16" || name == "F16") return formats::TensorType::f16;
  if (name == "q8_0" || name == "Q8_0") return formats::TensorType::q8_0;
  fail(ErrorKind::invalid_argument, "{} is '{}'; expected f16 or q8_0", option, name);
}

model::NativeOptions native_options(const EngineOptions& options, int context_length) {
  const int outputs = std::max(options.logit_rows, options.parallel);
  return {.context_length = context_length,
          .max_step_tokens = options.batch_size,
          .max_step_outputs = std::min(outputs, options.batch_size),
          .key_type = cache_type("cache_type_k", options.cache_type_k),
          .value_type = cache_type("cache_type_v", options.cache_type_v),
          .isa = options.isa};
}

/// Its keys and values are always F16, which suits any size of head.
model::NativeOptions draft_options(const model::Blueprint& draft_model,
                                   const EngineOptions& options, int context_length) {
  return {.context_length =
              std::min({options.draft_context_length, draft_model.context_length, context_length}),
          .isa = options.isa};
}

engine::Options generator_options(const EngineOptions& options, const MemoryPlan& plan) {
  engine::Options chosen;
  if (options.parallel != 0) chosen.max_running = options.parallel;
  chosen.state_bytes = state_budget(plan);
  chosen.cache_bytes = options.cache_bytes.value_or(
      std::max<std::uint64_t>(chosen.cache_bytes, plan.context_bytes / plan.sequences));
  chosen.checkpoints.max_bytes = options.checkpoint_bytes;
  chosen.checkpoints.max_count = options.max_checkpoints;
  chosen.checkpoints.min_gap = options.checkpoint_min_gap;
  chosen.checkpoints.fallback_interval = options.checkpoint_interval;
  chosen.cache_dir = options.cache_dir;
  chosen.cache_dir_bytes = options.cache_dir_bytes;
  return chosen;
}

}  // namespace

ModelFacts facts_of(const Source& source, const std::string& name) {
  const model::Blueprint& blueprint = source.blueprint;
  ModelFacts facts{.name = name,
                   .path = source.path,
                   .architecture = blueprint.architecture,
                   .quant = model::quant_name(source.checkpoint),
                   .layers = static_cast<int>(blueprint.layers.size()),
                   .width = blueprint.width,
                   .vocabulary_size = blueprint.vocabulary_size,
                   .trained_context = blueprint.context_length};
  for (const formats::Tensor& tensor : source.checkpoint.tensors) {
    facts.parameters += tensor.rows() * tensor.columns();
  }
  for (const std::filesystem::path& file : source.checkpoint.files) {
    facts.file_bytes += File(file).size();
  }
  return facts;
}

void check_fit(const MemoryPlan& plan) {
  const std::uint64_t least = plan.model_bytes + plan.other_bytes;
  if (least > plan.available_bytes) {
    fail(ErrorKind::out_of_memory,
         "the model needs {} MiB and {} MiB are available; a smaller quantisation needs less",
         least / kMiB, plan.available_bytes / kMiB);
  }
  if (plan.total_bytes() > plan.available_bytes) {
    notify(LogLevel::warning,
           "a full context of {} tokens would bring memory to {} MiB, and {} MiB are available",
           plan.context_length, plan.total_bytes() / kMiB, plan.available_bytes / kMiB);
  }
}

void check_options(const EngineOptions& options) {
  check_range("context_length", options.context_length, 0, INT_MAX);
  check_range("threads", options.threads, 0, ThreadPool::kMaxThreads);
  check_range("batch_size", options.batch_size, 1, kMaxBatchSize);
  check_range("logit_rows", options.logit_rows, 1, kMaxBatchSize);
  check_range("parallel", options.parallel, 0, kMaxBatchSize);
  check_range("fit_min_context", options.fit_min_context, 1, INT_MAX);
  check_range("max_checkpoints", options.max_checkpoints, 0, INT_MAX);
  check_range("checkpoint_min_gap", options.checkpoint_min_gap, 0, kMaxCheckpointSpacing);
  check_range("checkpoint_interval", options.checkpoint_interval, 0, kMaxCheckpointSpacing);
  check_range("draft_context_length", options.draft_context_length, 1, INT_MAX);
  check_range("self_draft_layers", options.self_draft_layers, 0, INT_MAX);
  if (options.shared_history_bytes > 0 && options.shared_history_bytes < kMiB) {
    fail(ErrorKind::invalid_argument, "shared_history_bytes is {}; expected 0 or at least {}",
         options.shared_history_bytes, kMiB);
  }
  if (options.draft_model.empty() && !options.draft_quant.empty()) {
    fail(ErrorKind::invalid_argument, "draft_quant is set, but there is no draft model");
  }
  if (options.runner == "llama" || options.runner == "cuda") {
    fail(ErrorKind::unsupported, "the {} runner is not supported in this release; only native is",
         options.runner);
  }
  if (!options.runner.empty() && options.runner != "native") {
    fail(ErrorKind::invalid_argument, "runner is '{}'; expected native, llama or cuda",
         options.runner);
  }
  kernels::find_kernels(native_options(options, 0).isa);
  options.defaults.validate();
}

std::optional<model::Blueprint> find_draft_model(Source& target, const EngineOptions& options) {
  if (options.draft_model.empty()) return std::nullopt;
  const OpenModel draft(options.draft_model, options.draft_quant, options.on_progress);
  if (model::is_lone_draft_head(draft.checkpoint)) {
    model::attach_draft_head(draft.checkpoint, target.checkpoint);
    target.blueprint = model::describe(target.checkpoint);
    return std::nullopt;
  }
  drafting::check_same_vocabulary(target.read_tokenizer(), draft.read_tokenizer());
  model::Blueprint blueprint = model::describe(draft.checkpoint);
  blueprint.draft_head.reset();
  return blueprint;
}

ModelInfo inspect(const Source& source, const std::optional<model::Blueprint>& draft_model,
                  const EngineOptions& options) {
  const model::Blueprint& blueprint = source.blueprint;
  const auto footprint = [&](int context_length) {
    model::NativeOptions native = native_options(options, context_length);
    native.max_step_outputs =
        std::min(native.max_step_outputs, std::max(options.parallel, kUsualLogitRows));
    auto total = model::native_footprint(blueprint, native);
    if (!draft_model) return total;
    const auto draft =
        model::native_footprint(*draft_model, draft_options(*draft_model, options, context_length));
    total.weights += draft.weights;
    total.scratch += draft.scratch;
    total.kv += draft.kv;
    total.recurrent += draft.recurrent;
    return total;
  };
  const MemoryDemand demand{
      .footprint = footprint,
      .other_bytes = kProgramBytes + kBytesPerVocabularyToken * blueprint.vocabulary_size,
      .trained_context = blueprint.context_length};
  return {facts_of(source, options.model), plan_memory(demand, options, available_memory())};
}

std::shared_ptr<engine::Generator> start_generator(
    const model::Blueprint& blueprint, const std::optional<model::Blueprint>& draft_model,
    text::Tokenizer tokenizer, const EngineOptions& options, const MemoryPlan& plan) {
  check_fit(plan);
  // With learned positions, the runner refuses.
  if (plan.context_length > blueprint.context_length && !blueprint.position_embedding) {
    notify(LogLevel::warning,
           "the context is {} tokens, and the model was trained on {}; past that, answers worsen",
           plan.context_length, blueprint.context_length);
  }
  model::NativeOptions native = native_options(options, plan.context_length);
  native.on_progress = [&](double share) {
    const auto done = static_cast<std::uint64_t>(share * plan.model_bytes);
    report(options.on_progress, {Progress::Stage::load, options.model, done, plan.model_bytes});
  };
  const auto pool = std::make_shared<ThreadPool>(options.threads);
  std::unique_ptr<model::Runner> runner = model::make_native_runner(blueprint, native, pool);

  drafting::Options drafting = {.shared_history_bytes = options.shared_history_bytes,
                                .self_layers = options.self_draft_layers};
  if (draft_model) {
    drafting.draft_model = model::make_native_runner(
        *draft_model, draft_options(*draft_model, options, plan.context_length), pool);
  }
  auto drafter = drafting::make_drafter(*runner, tokenizer, std::move(drafting));
  drafter->check(options.defaults);
  return std::make_shared<engine::Generator>(std::move(runner), std::move(tokenizer),
                                             generator_options(options, plan), std::move(drafter));
}

}  // namespace lockstep::api

namespace lockstep {

ModelInfo inspect_model(const EngineOptions& options) {
  const FloatMode float_mode;
  api::check_options(options);
  api::Source source(options.model, options.quant, options.on_progress);
  const auto draft_model = api::find_draft_model(source, options);
  return api::inspect(source, draft_model, options);
}

}  // namespace lockstep
