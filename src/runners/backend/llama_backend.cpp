#include "runners/backend/llama_backend.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "drafting/auto_drafter.h"
#include "os/machine.h"
#include "runners/backend/backend.h"
#include "runners/backend/loader.h"
#include "runners/backend/memory_plan.h"
#include "runners/backend/runner_choice.h"
#include "runners/llama/media/projector.h"

namespace lockstep::runners {
namespace {

using llama::Settings;

// libllama keeps a vocabulary of its own, in strings and maps.
constexpr std::uint64_t kLlamaBytesPerToken = 500;

Settings llama_settings(const EngineOptions& options, const llama::Placement& placement,
                        int context_length) {
  const cpu::NativeOptions limits = native_options(options, context_length);
  return {.placement = placement,
          .context_length = context_length,
          .parallel = options.parallel,
          .max_step_tokens = limits.max_step_tokens,
          .max_step_outputs = limits.max_step_outputs,
          .threads = options.threads != 0 ? options.threads : available_cores(),
          .key_type = limits.key_type,
          .value_type = limits.value_type};
}

/// A draft model is small, so it goes to the GPUs whole if any of the target does.
Settings draft_settings(const Settings& target, const LlamaSource& draft,
                        const EngineOptions& options) {
  return {.placement = {.devices = target.placement.devices,
                        .gpu_layers = target.placement.gpu_layers == 0 ? 0 : -1,
                        .split = target.placement.split},
          .context_length = std::min(
              {options.draft_context_length, draft.facts.trained_context, target.context_length}),
          .parallel = target.parallel,
          .threads = target.threads};
}

void add_footprint(llama::Footprint& total, llama::Footprint more) {
  for (int device = llama::Footprint::kHost; device < std::ssize(total.devices); ++device) {
    total.on(device).model += more.on(device).model;
    total.on(device).context += more.on(device).context;
    total.on(device).compute += more.on(device).compute;
  }
}

/// libmtmd takes the first GPU.
bool offloads_projector(const EngineOptions& options, const llama::Placement& placement) {
  return options.mmproj_offload && !placement.devices.empty();
}

void check_generates(const LlamaSource& source) {
  if (source.file->header().generates) return;
  fail(ErrorKind::unsupported,
       "a {} model cannot generate text; it is an encoder, for embeddings and reranking",
       source.facts.architecture);
}

class LlamaBackend final : public Backend {
 public:
  LlamaBackend(LlamaSource source, EngineOptions options)
      : source_(std::move(source)), options_(std::move(options)) {
    if (!options_.draft_model.empty()) {
      draft_.emplace(options_.draft_model, options_.draft_quant, options_.on_progress);
      check_generates(*draft_);
      drafting::check_same_vocabulary(source_.read_tokenizer(), draft_->read_tokenizer());
    }
    llama::ProjectorFacts projector;
    if (!options_.mmproj.empty()) {
      projector_path_ = locate_projector(options_.mmproj, options_.on_progress);
      projector = llama::inspect_projector(projector_path_);
    }
    fit_ = fit_llama(source_, draft_ ? &*draft_ : nullptr, options_, projector.file_bytes);
    info_ = {source_.facts, fit_.plan};
    info_.facts.reads_images = projector.reads_images;
    info_.facts.reads_audio = projector.reads_audio;
  }

  const ModelInfo& info() const override { return info_; }
  const formats::Metadata& metadata() const override { return source_.metadata; }
  tokenizer::Tokenizer read_tokenizer() const override { return source_.read_tokenizer(); }

  Runners load() override {
    check_generates(source_);
    source_.metadata = {};
    const Settings settings = settings_to_load(fit_, options_);
    llama::Loaded loaded = source_.file->load(settings);
    Runners runners{
        .target = std::move(loaded.runner), .max_sequences = loaded.slots, .digest = loaded.digest};
    if (draft_)
      runners.draft = draft_->file->load(draft_settings(settings, *draft_, options_)).runner;
    if (!projector_path_.empty()) {
      runners.projector = llama::load_projector(
          loaded.model, {.path = projector_path_,
                         .threads = settings.threads,
                         .offload = offloads_projector(options_, settings.placement),
                         .image_min_tokens = options_.image_min_tokens,
                         .image_max_tokens = options_.image_max_tokens,
                         .max_joint_rows = options_.batch_size,
                         .cache_bytes = options_.media_cache_bytes});
      runners.target = model::with_media(std::move(runners.target));
    }
    return runners;
  }

 private:
  LlamaSource source_;
  EngineOptions options_;
  std::optional<LlamaSource> draft_;
  std::filesystem::path projector_path_;
  DeviceFit fit_;
  ModelInfo info_;
};

}  // namespace

DeviceFit fit_llama(const LlamaSource& source, const LlamaSource* draft,
                    const EngineOptions& options, std::uint64_t projector_bytes) {
  std::vector<DeviceMemory> gpus = llama::find_gpus(options.offload.devices);
  if (gpus.empty()) warn_of_no_gpu(options.offload, "libllama finds no GPU");
  const auto footprint = [&](const llama::Placement& placement, int context_length) {
    const Settings settings = llama_settings(options, placement, context_length);
    llama::Footprint total = source.file->footprint(settings);
    if (draft != nullptr) {
      add_footprint(total, draft->file->footprint(draft_settings(settings, *draft, options)));
    }
    total.on(offloads_projector(options, placement) ? 0 : llama::Footprint::kHost).model +=
        projector_bytes;
    return total;
  };
  const ModelFacts& facts = source.facts;
  const DeviceDemand demand{.footprint = footprint,
                            .other_bytes = program_bytes(facts.vocabulary_size) +
                                           kLlamaBytesPerToken * facts.vocabulary_size,
                            .trained_context = facts.trained_context,
                            .has_experts = source.file->header().has_experts};
  return fit_devices(demand, options, std::move(gpus), available_memory());
}

Settings settings_to_load(const DeviceFit& fit, const EngineOptions& options) {
  const MemoryPlan& plan = fit.plan;
  check_fit(plan);
  // Unlike the native runner, libllama takes the whole context at once.
  const std::uint64_t taken = plan.total_bytes() - plan.compute_bytes;
  if (taken > plan.available_bytes) {
    fail(ErrorKind::out_of_memory,
         "the model and a context of {} tokens need {} MiB, and {} MiB are available",
         plan.context_length, taken / kMiB, plan.available_bytes / kMiB);
  }
  for (const DeviceMemory& gpu : plan.devices) {
    notify(gpu.total_bytes() > gpu.available_bytes ? LogLevel::warning : LogLevel::info,
           "{} ({}) gets {} layers, and needs {} MiB of the {} MiB that it has free", gpu.name,
           gpu.description, gpu.layers, gpu.total_bytes() / kMiB, gpu.available_bytes / kMiB);
  }
  Settings settings = llama_settings(options, fit.placement, plan.context_length);
  std::uint64_t weights = plan.model_bytes;
  for (const DeviceMemory& gpu : plan.devices) weights += gpu.model_bytes;
  settings.on_progress = load_reporter(options.on_progress, options.model, weights);
  return settings;
}

std::unique_ptr<Backend> make_backend(LlamaSource source, const EngineOptions& options) {
  return std::make_unique<LlamaBackend>(std::move(source), options);
}

}  // namespace lockstep::runners
