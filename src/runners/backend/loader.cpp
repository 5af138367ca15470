#include "runners/backend/loader.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/typed_errors.h"
#include "drafting/auto_drafter.h"
#include "formats/unknown_key.h"
#include "hub/drafters.h"
#include "kernels/kernels.h"
#include "model/rope_options.h"
#include "options/tables.h"
#include "runners/common/drafter_source.h"

namespace lockstep::runners {
namespace {

struct BackendRow {
  std::string_view name;   // as EngineOptions::runner gives it
  std::string_view title;  // in messages
  bool exact;
  std::unique_ptr<Backend> (*open)(const EngineOptions& options);
};

/// In order of preference.
constexpr BackendRow kBackends[] = {
    {"native", "the native runner", true, open_native_backend},
    {"llama", "libllama", false, llama::open_backend},
};

bool names_runner(const EngineOptions& options) {
  return !options.runner.empty() && options.runner != "auto";
}

void check_runner_options(const EngineOptions& options) {
  const std::string& runner = options.runner;
  if (runner == "cuda") {
    fail(ErrorKind::unsupported,
         "the cuda runner is not supported in this release; the llama runner uses GPUs");
  }
  if (names_runner(options) && std::ranges::count(kBackends, runner, &BackendRow::name) == 0) {
    fail(ErrorKind::invalid_argument, "runner is '{}'; expected auto, native, llama or cuda",
         runner);
  }
  const std::vector<float>& split = options.offload.tensor_split;
  const auto is_share = [](float share) { return share >= 0 && share <= 1e9F; };
  if (!split.empty() && (!std::ranges::all_of(split, is_share) || std::ranges::max(split) == 0)) {
    fail(ErrorKind::invalid_argument, "tensor_split needs shares from 0 to 1e9, and one above 0");
  }
}

[[noreturn]] void refuse_draft_quant() {
  fail(ErrorKind::invalid_argument, "draft_quant is set, but there is no draft model");
}

std::unique_ptr<Backend> choose_backend(const EngineOptions& options) {
  std::string reason;  // why the last backend declined
  for (const BackendRow& row : kBackends) {
    if (names_runner(options) && options.runner != row.name) {
      if (reason.empty()) continue;
      fail(ErrorKind::unsupported, "{}. The {} runner may run it", reason, row.name);
    }
    try {
      std::unique_ptr<Backend> backend = row.open(options);
      if (!reason.empty()) {
        notify(LogLevel::warning, "using {}{}. {}", row.title,
               row.exact ? "" : ", whose tokens are not exact", reason);
      }
      return backend;
    } catch (const Declined& declined) {
      reason = declined.what();
    } catch (const formats::UnknownKey&) {
      throw;
    } catch (const Error& error) {
      if (reason.empty() || error.kind() == ErrorKind::cancelled) throw;
      fail(error.kind(), "{}. That needs {}, but {}", reason, row.title, error.what());
    }
  }
  fail(ErrorKind::unsupported, "{}", reason);
}

engine::Options generator_options(const EngineOptions& options, const MemoryPlan& plan,
                                  const Runners& runners) {
  engine::Options chosen;
  chosen.max_running = options.parallel != 0 ? options.parallel
                                             : std::min(chosen.max_running, runners.max_sequences);
  chosen.shared_budget = [memory = runners.memory](std::size_t used) {
    return memory->state_limit(used);
  };
  std::uint64_t contexts = plan.context_bytes;
  for (const DeviceMemory& device : plan.devices) contexts += device.context_bytes;
  chosen.cache_bytes = options.cache_bytes.value_or(
      std::max<std::uint64_t>(chosen.cache_bytes, contexts / plan.sequences));
  chosen.checkpoints.max_bytes = options.checkpoint_bytes;
  chosen.checkpoints.max_count = options.max_checkpoints;
  chosen.checkpoints.min_gap = options.checkpoint_min_gap;
  chosen.checkpoints.fallback_interval = options.checkpoint_interval;
  chosen.cache_dir = options.cache_dir;
  chosen.cache_dir_bytes = options.cache_dir_bytes;
  chosen.pool = runners.pool;
  for (const LoadedAdapter& adapter : runners.adapters) {
    chosen.adapter_digests.push_back(adapter.digest);
  }
  chosen.default_lora = options.defaults.lora;
  return chosen;
}

}  // namespace

void check_options(const EngineOptions& options) {
  options::check_ranges(options);
  if (options.image_max_tokens > 0 && options.image_min_tokens > options.image_max_tokens) {
    fail(ErrorKind::invalid_argument, "image_min_tokens is {}; expected a value from 0 to {}",
         options.image_min_tokens, options.image_max_tokens);
  }
  if (options.shared_history_bytes > 0 && options.shared_history_bytes < kMiB) {
    fail(ErrorKind::invalid_argument, "shared_history_bytes is {}; expected 0 or at least {}",
         options.shared_history_bytes, kMiB);
  }
  if (options.draft_model.empty() && !options.draft_quant.empty() && !finds_drafter(options)) {
    refuse_draft_quant();
  }
  if (options.lora.empty() && options.lora_init_without_apply) {
    notify(LogLevel::warning, "lora_init_without_apply has no effect, since there is no adapter");
  }
  engine::scale_of_each(*options.defaults.lora, options.lora.size());
  check_runner_options(options);
  model::check_rope_options(options.rope);
  static_cast<void>(StepOptions(options));
  kernels::find_kernels(options.isa);
  options.defaults.validate();
}

std::unique_ptr<Backend> open_backend(const EngineOptions& options) {
  check_options(options);
  std::unique_ptr<Backend> backend = choose_backend(options);
  if (!options.draft_model.empty()) {
    if (const std::optional<tokenizer::Tokenizer> draft = backend->open_draft()) {
      drafting::check_same_vocabulary(backend->read_tokenizer(), *draft);
    }
  }
  if (!options.lora.empty()) backend->open_adapters();
  if (options.image_min_tokens + options.image_max_tokens > 0) {
    const ModelFacts& facts = backend->info().facts;
    if (facts.projector.empty() && facts.why_no_projector.empty()) {
      fail(ErrorKind::invalid_argument, "an image's tokens are bounded, but there is no mmproj");
    }
  }
  if (options.draft_model.empty() && !options.draft_quant.empty()) {
    const ModelFacts& facts = backend->info().facts;
    if (facts.drafter.empty() && facts.why_no_drafter.empty()) refuse_draft_quant();
  }
  return backend;
}

void pull_drafter(std::string_view model, const std::filesystem::path& path,
                  const ProgressHandler& on_progress) {
  if (hub::unfetched_drafter(model, path, hub::kDrafterMarks).empty()) return;
  // It need only fit on some day: beside a short context, and with no other model loaded.
  EngineOptions options = {.model = std::string(model),
                           .runner = "native",
                           .context_length = 256,
                           .fit_margin_bytes = 0,
                           .on_progress = on_progress,
                           .mmproj_auto = false};
  const std::shared_ptr<Resources> machine = resources_for(options);
  const MemoryBudget& memory = machine->memory();
  options.runtime = supposed_runtime(memory.available_bytes() + memory.reserved_bytes(), 1);
  if (const auto reason = why_drafter_fails([&] { open_native_backend(options)->info(); })) {
    notify(LogLevel::warning, "the model's drafter was not downloaded: {}", *reason);
  }
}

std::shared_ptr<engine::Generator> start_generator(Runners runners, tokenizer::Tokenizer tokenizer,
                                                   const EngineOptions& options,
                                                   const ModelInfo& info) {
  if (info.memory.context_length > info.facts.trained_context) {
    notify(LogLevel::warning,
           "the context is {} tokens, and the model was trained on {}; past that, answers worsen",
           info.memory.context_length, info.facts.trained_context);
  }
  if (options.expert_cache_bytes && info.facts.runner != "native") {
    notify(LogLevel::warning, "expert_cache_bytes has no effect, since the runner is not native");
  }
  drafting::Options drafting = {.shared_history_bytes = options.shared_history_bytes,
                                .self_layers = options.self_draft_layers,
                                .pool = runners.pool};
  drafting.draft_model = std::move(runners.draft);
  auto drafter = drafting::make_drafter(*runners.target, tokenizer, std::move(drafting));
  drafter->check(options.defaults);
  return std::make_shared<engine::Generator>(std::move(runners.target), std::move(tokenizer),
                                             generator_options(options, info.memory, runners),
                                             std::move(drafter));
}

}  // namespace lockstep::runners

namespace lockstep {

ModelInfo inspect_model(const EngineOptions& options) {
  return entry_point([&] { return ModelInfo(runners::open_backend(options)->info()); });
}

}  // namespace lockstep
