#include "runners/backend/loader.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/log.h"
#include "drafting/auto_drafter.h"
#include "kernels/kernels.h"
#include "os/file.h"
#include "runners/backend/memory_plan.h"
#include "runners/backend/runner_choice.h"

namespace lockstep::runners {
namespace {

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

engine::Options generator_options(const EngineOptions& options, const MemoryPlan& plan,
                                  int max_sequences) {
  engine::Options chosen;
  chosen.max_running =
      options.parallel != 0 ? options.parallel : std::min(chosen.max_running, max_sequences);
  chosen.state_bytes = state_budget(plan);
  chosen.cache_bytes = options.cache_bytes.value_or(
      std::max<std::uint64_t>(chosen.cache_bytes, all_context_bytes(plan) / plan.sequences));
  chosen.checkpoints.max_bytes = options.checkpoint_bytes;
  chosen.checkpoints.max_count = options.max_checkpoints;
  chosen.checkpoints.min_gap = options.checkpoint_min_gap;
  chosen.checkpoints.fallback_interval = options.checkpoint_interval;
  chosen.cache_dir = options.cache_dir;
  chosen.cache_dir_bytes = options.cache_dir_bytes;
  return chosen;
}

}  // namespace

cpu::NativeOptions native_options(const EngineOptions& options, int context_length) {
  const int outputs = std::max(options.logit_rows, options.parallel);
  return {.context_length = context_length,
          .max_step_tokens = options.batch_size,
          .max_step_outputs = std::min(outputs, options.batch_size),
          .key_type = cache_type("cache_type_k", options.cache_type_k),
          .value_type = cache_type("cache_type_v", options.cache_type_v),
          .isa = options.isa};
}

ModelFacts facts_of(const Source& source, const std::string& name) {
  const model::Blueprint& blueprint = source.blueprint;
  ModelFacts facts{.name = name,
                   .path = source.path,
                   .architecture = blueprint.architecture,
                   .quant = model::quant_name(source.checkpoint),
                   .runner = "native",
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
  // libmtmd counts the pixels of that many in an int.
  constexpr int kMaxImageTokens = 1 << 18;
  check_range("image_max_tokens", options.image_max_tokens, 0, kMaxImageTokens);
  check_range("image_min_tokens", options.image_min_tokens, 0,
              options.image_max_tokens > 0 ? options.image_max_tokens : kMaxImageTokens);
  if (options.mmproj.empty() && options.image_min_tokens + options.image_max_tokens > 0) {
    fail(ErrorKind::invalid_argument, "an image's tokens are bounded, but there is no mmproj");
  }
  if (options.shared_history_bytes > 0 && options.shared_history_bytes < kMiB) {
    fail(ErrorKind::invalid_argument, "shared_history_bytes is {}; expected 0 or at least {}",
         options.shared_history_bytes, kMiB);
  }
  if (options.draft_model.empty() && !options.draft_quant.empty()) {
    fail(ErrorKind::invalid_argument, "draft_quant is set, but there is no draft model");
  }
  check_runner_options(options);
  kernels::find_kernels(native_options(options, 0).isa);
  options.defaults.validate();
}

std::unique_ptr<Backend> open_backend(const EngineOptions& options) {
  check_options(options);
  return std::visit([&](auto source) { return make_backend(std::move(source), options); },
                    open_for_runner(options));
}

std::shared_ptr<engine::Generator> start_generator(Runners runners, tokenizer::Tokenizer tokenizer,
                                                   const EngineOptions& options,
                                                   const ModelInfo& info) {
  if (info.memory.context_length > info.facts.trained_context) {
    notify(LogLevel::warning,
           "the context is {} tokens, and the model was trained on {}; past that, answers worsen",
           info.memory.context_length, info.facts.trained_context);
  }
  drafting::Options drafting = {.shared_history_bytes = options.shared_history_bytes,
                                .self_layers = options.self_draft_layers};
  drafting.draft_model = std::move(runners.draft);
  auto drafter = drafting::make_drafter(*runners.target, tokenizer, std::move(drafting));
  drafter->check(options.defaults);
  return std::make_shared<engine::Generator>(
      std::move(runners.target), std::move(tokenizer),
      generator_options(options, info.memory, runners.max_sequences), std::move(drafter));
}

}  // namespace lockstep::runners

namespace lockstep {

ModelInfo inspect_model(const EngineOptions& options) {
  const FloatMode float_mode;
  return runners::open_backend(options)->info();
}

}  // namespace lockstep
