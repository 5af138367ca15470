#include "api/loader.h"

#include <algorithm>
#include <climits>

#include "api/memory_plan.h"
#include "base/error.h"
#include "base/file.h"
#include "base/float_mode.h"
#include "base/log.h"
#include "base/machine.h"
#include "kernels/kernels.h"

namespace lockstep::api {
namespace {

// Fitted to the resident size measured with vocabularies of 49,000 and 152,000 tokens.
constexpr std::uint64_t kProgramBytes = 16 * kMiB;
constexpr std::uint64_t kBytesPerVocabularyToken = 200;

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

engine::Options generator_options(const EngineOptions& options, const MemoryPlan& plan) {
  engine::Options chosen;
  if (options.parallel != 0) chosen.max_running = options.parallel;
  chosen.state_bytes = state_budget(plan);
  chosen.cache_bytes = options.cache_bytes.value_or(
      std::max<std::uint64_t>(chosen.cache_bytes, plan.context_bytes / plan.sequences));
  chosen.checkpoints.max_bytes = options.checkpoint_bytes;
  chosen.checkpoints.max_count = options.max_checkpoints;
  chosen.cache_dir = options.cache_dir;
  chosen.cache_dir_bytes = options.cache_dir_bytes;
  return chosen;
}

ModelFacts facts_of(const Source& source, const EngineOptions& options) {
  const model::Blueprint& blueprint = source.blueprint;
  ModelFacts facts{.name = options.model,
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

/// Refuses weights that cannot fit, since the system would end the process instead. A context
/// takes memory only as it fills, so one that may not fit gets a warning.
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

}  // namespace

void check_options(const EngineOptions& options) {
  check_range("context_length", options.context_length, 0, INT_MAX);
  check_range("threads", options.threads, 0, ThreadPool::kMaxThreads);
  check_range("batch_size", options.batch_size, 1, kMaxBatchSize);
  check_range("logit_rows", options.logit_rows, 1, kMaxBatchSize);
  check_range("parallel", options.parallel, 0, kMaxBatchSize);
  check_range("fit_min_context", options.fit_min_context, 1, INT_MAX);
  check_range("max_checkpoints", options.max_checkpoints, 0, INT_MAX);
  if (options.runner == "llama" || options.runner == "cuda") {
    fail(ErrorKind::unsupported, "the {} runner is not supported in this release; only native is",
         options.runner);
  }
  if (options.runner != "native") {
    fail(ErrorKind::invalid_argument, "runner is '{}'; expected native, llama or cuda",
         options.runner);
  }
  kernels::find_kernels(native_options(options, 0).isa);
  options.defaults.validate();
}

ModelInfo inspect(const Source& source, const EngineOptions& options) {
  const model::Blueprint& blueprint = source.blueprint;
  const auto footprint = [&](int context_length) {
    return model::native_footprint(blueprint, native_options(options, context_length));
  };
  const MemoryDemand demand{
      .footprint = footprint,
      .other_bytes = kProgramBytes + kBytesPerVocabularyToken * blueprint.vocabulary_size,
      .trained_context = blueprint.context_length};
  return {facts_of(source, options), plan_memory(demand, options, available_memory())};
}

std::shared_ptr<engine::Generator> start_generator(const model::Blueprint& blueprint,
                                                   text::Tokenizer tokenizer,
                                                   const EngineOptions& options,
                                                   const MemoryPlan& plan) {
  check_fit(plan);
  model::NativeOptions native = native_options(options, plan.context_length);
  native.on_progress = [&](double share) {
    const auto done = static_cast<std::uint64_t>(share * plan.model_bytes);
    report(options.on_progress, {Progress::Stage::load, options.model, done, plan.model_bytes});
  };
  const auto pool = std::make_shared<ThreadPool>(options.threads);
  return std::make_shared<engine::Generator>(model::make_native_runner(blueprint, native, pool),
                                             std::move(tokenizer),
                                             generator_options(options, plan));
}

}  // namespace lockstep::api

namespace lockstep {

ModelInfo inspect_model(const EngineOptions& options) {
  const FloatMode float_mode;
  api::check_options(options);
  return api::inspect(api::Source(options.model, options.quant, options.on_progress), options);
}

}  // namespace lockstep
