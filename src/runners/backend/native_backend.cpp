// The Backend of the native runner: it turns the model into a blueprint, and runs that on the CPU.

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "formats/unknown_key.h"
#include "model/drafters/drafter_file.h"
#include "os/file.h"
#include "runners/backend/expert_plan.h"
#include "runners/backend/loader.h"
#include "runners/common/drafter_source.h"
#include "runners/common/projector_source.h"
#include "runners/cpu/native_runner.h"
#include "runners/cpu/towers/native_projector.h"
#include "runners/llama/model_file.h"

namespace lockstep::runners {
namespace {

// A row takes memory only once a step has returned it, and few steps return more than this.
constexpr int kUsualLogitRows = 16;
// Without an interval, checkpoints fall between messages, which are taken to be this long.
constexpr int kUsualMessageTokens = 256;

/// What the checkpoints of one sequence take once it fills the context.
std::uint64_t checkpoint_bytes(const cpu::NativeFootprint& footprint, int context_length,
                               const EngineOptions& options) {
  if (footprint.checkpoint == 0 || options.cache_bytes == 0U) return 0;
  const int spacing =
      options.checkpoint_interval > 0 ? options.checkpoint_interval : kUsualMessageTokens;
  std::uint64_t count = std::min<std::uint64_t>(options.checkpoint_bytes / footprint.checkpoint,
                                                (context_length - 1) / spacing + 1);
  if (options.max_checkpoints > 0) count = std::min<std::uint64_t>(count, options.max_checkpoints);
  return count * footprint.checkpoint;
}

tokenizer::Tokenizer tokenizer_of(const std::filesystem::path& path, const model::ModelFile& file) {
  return is_directory(path) ? tokenizer::Tokenizer::from_folder(path)
                            : read_gguf_tokenizer(path, file.metadata, file.tensors);
}

ModelFacts facts_of(const Source& source, const std::string& name) {
  const model::Blueprint& blueprint = source.blueprint;
  ModelFacts facts{.name = name,
                   .path = source.path,
                   .architecture = blueprint.architecture,
                   .quant = model::quant_name(source.file),
                   .runner = "native",
                   .layers = blueprint.layers(),
                   .width = blueprint.width,
                   .vocabulary_size = blueprint.vocabulary_size,
                   .trained_context = blueprint.context_length,
                   .longrope = source.rope.longrope};
  for (const formats::Tensor& tensor : source.file.tensors) {
    facts.parameters += tensor.rows() * tensor.columns();
  }
  for (const std::filesystem::path& file : source.file.files) {
    facts.file_bytes += File(file).size();
  }
  return facts;
}

std::string why_no_scores(const model::Blueprint& blueprint) {
  if (!blueprint.scoring_head) {
    return "has no scoring head" +
           (blueprint.scoring_hint.empty() ? "" : "; " + blueprint.scoring_hint);
  }
  // llama.cpp's converter leaves the pooler out, and the scores are then noise around 0.
  if (blueprint.is_encoder() && !blueprint.scoring_head->dense.linear.weight) {
    return "has only half of its scoring head, without cls.weight; give its Hugging Face folder";
  }
  return {};
}

class NativeBackend final : public Backend {
 public:
  explicit NativeBackend(EngineOptions options)
      : options_(std::move(options)), resources_(resources_for(options_)), source_(options_) {
    const auto is_latent = [](const model::Block& block) {
      return std::holds_alternative<model::LatentAttention>(block.body);
    };
    const StepOptions step(options_);
    if (step.key_type != step.value_type &&
        std::ranges::any_of(source_.blueprint.blocks, is_latent)) {
      notify(LogLevel::warning,
             "latent attention keeps its values within its keys, so cache_type_k applies to both");
    }
  }

  const formats::Metadata& metadata() const override { return source_.file.metadata; }
  tokenizer::Tokenizer read_tokenizer() const override {
    if (!tokenizer_) tokenizer_ = tokenizer_of(source_.path, source_.file);
    return *tokenizer_;
  }

  std::optional<tokenizer::Tokenizer> open_draft() override {
    const DrafterSource& drafter = drafter_.emplace(read_named_drafter(options_, source_));
    if (drafter.form == DrafterSource::Form::draft_model) {
      draft_ = model::describe(drafter.file);
      draft_->draft_head.reset();
      return tokenizer_of(drafter.path, drafter.file);
    }
    if (drafter.form == DrafterSource::Form::trained) {
      source_.blueprint.drafter =
          model::describe_drafter(drafter.file, source_.blueprint, options_.model);
    } else {
      model::attach_draft_head(drafter.file, source_.file);
      describe_again();
    }
    return std::nullopt;
  }

  void open_adapters() override {
    std::vector<std::filesystem::path> files;
    for (const LoraAdapter& adapter : locate_adapters(options_.lora, options_.on_progress)) {
      adapters_.push_back(model::open_adapter(adapter.path, source_.file));
      files.insert(files.end(), adapters_.back().files.begin(), adapters_.back().files.end());
    }
    adapter_stamps_ = FileStamps(files);
    describe_again();
  }

  void open_projector() {
    auto found = read_projector(options_, source_.path, model::quant_name(source_.file));
    if (!found) return;
    std::optional<ProjectorSource> opened;
    try {
      opened = ProjectorSource(std::move(*found),
                               {options_.image_min_tokens, options_.image_max_tokens});
    } catch (const Error& error) {
      // libmtmd knows more projectors, and has defaults for keys that early files lack.
      if (error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::invalid_file) throw;
      if (!finds_projector(options_) || source_.is_folder()) throw Declined(error.what());
      fail(error.kind(), "{}{}", error.what(), kTryLibllama);
    }
    // One that is for another model is so on any runner.
    projector_bytes_ =
        cpu::projector_footprint(opened->blueprint, source_.blueprint, resources_->threads());
    projector_ = std::move(opened);
  }

  const ModelInfo& info() override {
    if (!info_) {
      const std::uint64_t available = resources_->memory().available_bytes();
      const auto fit = [&](bool with_projector) { return fitted_plan(available, with_projector); };
      ModelFacts facts = facts_of(source_, options_.model);
      if (finds_projector(options_)) try_projector(options_, facts, [&] { open_projector(); });
      if (projector_) note_projector(*projector_, facts);
      MemoryPlan memory = fit(projector_.has_value());
      if (projector_ && is_crowded_out(
                            options_, memory, [&] { return fit(false); }, facts)) {
        projector_.reset();
        memory = fit(false);
      }
      memory.largest_context_q4_0 =
          largest_four_bit_context(options_, [&] { return fit(projector_.has_value()); });
      if (finds_drafter(options_)) open_own_drafter(facts, memory);
      if (drafter_) drafter_->note(facts);
      info_ = {std::move(facts), std::move(memory)};
    }
    return *info_;
  }

  Runners load() override {
    const MemoryPlan& plan = info().memory;
    if (options_.context_length == 0 && plan.context_length < source_.blueprint.context_length &&
        resources_->memory().reserved_bytes() > 0) {
      notify(LogLevel::warning,
             "the context is fitted to {} tokens beside the models that are loaded already; give "
             "those a shorter context to leave more",
             plan.context_length);
    }
    if (projector_) read_tokenizer();  // while the file's keys are still there
    Runners runners;
    runners.memory = resources_->memory().reserve(plan, MemoryBudget::Context::taken_as_used);
    load_with(plan, runners, target_options(plan.context_length),
              [&](const auto& native, const auto& pool) {
                runners.target = load_target(native, pool);
                if (projector_) {
                  try_projector(options_, info_->facts,
                                [&] { load_projector(native, pool, runners); });
                }
                if (!draft_) return;
                runners.draft =
                    cpu::make_native_runner(*draft_, draft_options(plan.context_length), pool);
              });
    // Any other drafter that cannot read its file is logged and left out, and the request goes on.
    // A head that has become the model's own fails the model's steps.
    if (drafter_ && !draft_ && !source_.blueprint.drafter) {
      runners.check_files = [check_model = std::move(runners.check_files),
                             fingerprint = drafter_->fingerprint] {
        check_model();
        fingerprint->check();
      };
    }
    for (int id = 0; id < std::ssize(adapters_); ++id) {
      runners.adapters.push_back(LoadedAdapter{id, options_.lora[id].path,
                                               digest_text(model::adapter_digest(adapters_[id]))});
    }
    // The digests must be those of the values that were loaded.
    adapter_stamps_.check_unchanged();
    return runners;
  }

  EmbeddingFacts embedding_facts(const tokenizer::Tokenizer& tokenizer) override {
    source_.complete_reranker(tokenizer);
    const model::Blueprint& blueprint = source_.blueprint;
    EmbeddingFacts found;
    found.facts = facts_of(source_, options_.model);
    found.is_encoder = blueprint.is_encoder();
    found.pooling = blueprint.pooling;
    found.why_no_scores = why_no_scores(blueprint);
    if (!blueprint.dense_modules.empty()) {
      found.dense_width = static_cast<int>(blueprint.dense_modules.back().linear.weight.rows());
    }
    if (!blueprint.scoring_head) return found;
    found.scores_are_probabilities = blueprint.scoring_head->probabilities;
    found.scores_mean = blueprint.scoring_head->reads_mean;
    if (!found.pooling) found.pooling = Pooling::rank;
    found.labels = blueprint.scoring_head->output.weight.rows();
    found.pair_template = metadata().find<std::string>(model::kRerankTemplateKey).value_or("");
    return found;
  }

  Readers load_readers(int context_length) override {
    model::Blueprint& blueprint = source_.blueprint;
    blueprint.head = {};
    blueprint.draft_head.reset();
    blueprint.drafter.reset();
    cpu::NativeOptions limits = target_options(context_length);
    limits.max_step_outputs = limits.max_step_tokens;
    std::uint64_t dense_bytes = 0;
    for (const model::Dense& dense : blueprint.dense_modules) {
      dense_bytes += dense.linear.weight.rows() * dense.linear.weight.columns() * sizeof(float);
    }
    const auto plan_of = [&](const cpu::NativeFootprint& footprint) {
      return MemoryPlan{.context_length = context_length,
                        .model_bytes = footprint.weights + dense_bytes,
                        .context_bytes = footprint.kv + footprint.recurrent,
                        .compute_bytes = footprint.scratch,
                        .available_bytes = resources_->memory().available_bytes()};
    };
    MemoryPlan plan = plan_of(cpu::native_footprint(blueprint, limits));
    if (exceeds_memory(plan.total_bytes() - plan.context_bytes, plan.available_bytes)) {
      const cpu::NativeFootprint rest = cpu::native_footprint(blueprint, without_experts(limits));
      if (rest.experts.all > 0) plan = add_readers_expert_cache(plan_of(rest), rest.experts);
    }
    Readers readers;
    readers.memory =
        resources_->memory().reserve(plan, MemoryBudget::Context::dropped_after_each_call);
    readers.context_length = context_length;
    load_with(plan, readers, std::move(limits), [&](const auto& native, const auto& pool) {
      readers.states = cpu::make_native_reader(blueprint, native, pool);
      if (!blueprint.dense_modules.empty()) {
        readers.dense_modules = cpu::make_dense_modules(blueprint.dense_modules, native.isa);
      }
      if (blueprint.scoring_head)
        readers.scorer = cpu::make_scorer(*blueprint.scoring_head, native.isa);
    });
    return readers;
  }

 private:
  /// Makes the blueprint anew from the model's file, and keeps any trained drafter.
  void describe_again() {
    model::Blueprint blueprint = model::describe(source_.file, source_.rope, adapters_);
    blueprint.drafter = source_.blueprint.drafter;
    source_.blueprint = std::move(blueprint);
  }

  /// The model's blueprint with a drafter that was only found.
  model::Blueprint joined_with(const DrafterSource& drafter) const {
    model::Blueprint blueprint = source_.blueprint;
    if (drafter.form == DrafterSource::Form::trained) {
      blueprint.drafter = model::describe_drafter(drafter.file, blueprint, options_.model);
      return blueprint;
    }
    model::ModelFile file = source_.file;
    model::attach_draft_head(drafter.file, file);
    model::Blueprint with_head = model::describe(file, source_.rope, adapters_);
    if (options_.defaults.draft == DraftMode::mtp) return with_head;
    // As the model's own head, it would keep state that was saved without it from loading.
    blueprint.drafter = model::detach_draft_head(with_head);
    return blueprint;
  }

  /// Takes up the drafter that comes with the model, if there is one that can be used. `memory` is
  /// the plan without it, and becomes the plan with it.
  void open_own_drafter(ModelFacts& facts, MemoryPlan& memory) {
    const std::optional<std::string> reason = why_drafter_fails([&] {
      drafter_ = read_own_drafter(options_, source_, memory);
      if (!drafter_) return;
      without_drafter_ = std::exchange(source_.blueprint, joined_with(*drafter_));
      MemoryPlan with = fitted_plan(memory.available_bytes, projector_.has_value());
      check_room_for_drafter(with, memory);
      // It would give way to a longer context.
      with.largest_context = memory.largest_context;
      with.largest_context_q4_0 = memory.largest_context_q4_0;
      memory = std::move(with);
    });
    if (!reason) return;
    drop_own_drafter();
    do_without_drafter(facts, *reason);
  }

  void drop_own_drafter() {
    if (without_drafter_) source_.blueprint = std::move(*without_drafter_);
    without_drafter_.reset();
    drafter_.reset();
  }

  std::unique_ptr<model::Runner> load_target(const cpu::NativeOptions& native,
                                             const std::shared_ptr<ThreadPool>& pool) {
    const auto load = [&] {
      auto target = cpu::make_native_runner(source_.blueprint, native, pool);
      if (drafter_ && !draft_) drafter_->fingerprint->seal(*pool);
      return target;
    };
    if (!without_drafter_) return load();
    std::unique_ptr<model::Runner> target;
    const std::optional<std::string> reason = why_drafter_fails([&] { target = load(); });
    if (!reason) return target;
    // If the fault was the model's own, this fails too.
    drop_own_drafter();
    target = load();
    do_without_drafter(info_->facts, *reason);
    return target;
  }

  void load_projector(cpu::NativeOptions native, const std::shared_ptr<ThreadPool>& pool,
                      Runners& runners) {
    cpu::ProjectorOptions chosen;
    chosen.runner = std::move(native);
    chosen.runner.on_progress =
        load_reporter(options_.on_progress, "the projector", projector_bytes_.weights);
    chosen.cache_bytes = options_.media_cache_bytes;
    chosen.identity = [&] {
      projector_->fingerprint->seal(*pool);
      return hash_text(fmt::format("{} {}", options_.image_min_tokens, options_.image_max_tokens),
                       projector_->fingerprint->digest());
    };
    chosen.tokenize = [tokenizer = read_tokenizer()](std::string_view text) {
      return tokenizer.encode(text, {.add_special = false});
    };
    runners.projector =
        cpu::make_native_projector(projector_->blueprint, source_.blueprint, chosen, pool);
  }

  /// Does what every load needs, around `read_weights(options, pool)`.
  template <class ReadWeights>
  void load_with(const MemoryPlan& plan, LoadedModel& loaded, cpu::NativeOptions native,
                 const ReadWeights& read_weights) {
    loaded.threads = resources_->threads();
    source_.file = {};
    announce_expert_cache(plan, options_);
    // Experts that stay in the file are read once all the same, by the fingerprint.
    const std::uint64_t loaded_bytes = plan.model_bytes - plan.expert_cache_bytes;
    const std::uint64_t all_bytes = loaded_bytes + plan.expert_bytes;
    native.on_progress = load_reporter(options_.on_progress, options_.model, all_bytes);
    std::function<void(double)> on_sealing;
    if (plan.expert_bytes > 0) {
      native.expert_cache_bytes = plan.expert_cache_bytes;
      native.reads_experts_uncached = reads_experts_uncached(plan);
      native.on_experts_released = [memory = std::weak_ptr(loaded.memory)](std::size_t bytes) {
        if (const auto reservation = memory.lock()) reservation->set_released(bytes);
      };
      const double first = static_cast<double>(loaded_bytes) / all_bytes;
      const std::function<void(double)> whole = native.on_progress;
      native.on_progress = [=](double share) { whole(share * first); };
      on_sealing = [=](double share) { whole(std::lerp(first, 1.0, share)); };
    }
    const std::shared_ptr<ThreadPool> pool = resources_->pool();
    loaded.pool = pool;
    read_weights(native, pool);
    source_.fingerprint->seal(*pool, on_sealing, native.reads_experts_uncached);
    loaded.digest = source_.fingerprint->digest();
    loaded.check_files = [fingerprint = source_.fingerprint] { fingerprint->check(); };
  }

  cpu::NativeOptions target_options(int context_length) const {
    const StepOptions step(options_);
    return {context_length, step.max_tokens, step.max_outputs,
            step.key_type,  step.value_type, options_.isa};
  }

  /// Its keys and values are always F16, which suits any size of head.
  cpu::NativeOptions draft_options(int context_length) const {
    return {.context_length =
                std::min({options_.draft_context_length, draft_->context_length, context_length}),
            .isa = options_.isa};
  }

  static cpu::NativeOptions without_experts(cpu::NativeOptions native) {
    native.expert_cache_bytes = 0;
    return native;
  }

  // Other models' empty contexts are no reason to leave experts in the file.
  bool exceeds_memory(std::uint64_t bytes, std::uint64_t available_bytes) const {
    return bytes > available_bytes && bytes > resources_->memory().untaken_bytes();
  }

  MemoryPlan fitted_plan(std::uint64_t available_bytes, bool with_projector) const {
    const int trained = source_.blueprint.context_length;
    // A context is taken as it fills, and a projector that was only found gives way, so neither a
    // long one nor such a projector sends experts to the disk.
    const int least = std::min(options_.context_length != 0 ? options_.context_length : trained,
                               options_.fit_min_context);
    const MemoryPlan whole = plan_for(target_options(least), available_bytes,
                                      with_projector && !finds_projector(options_));
    const bool is_too_large = exceeds_memory(whole.total_bytes(), available_bytes);
    if (is_too_large || options_.expert_cache_bytes) {
      const cpu::ExpertSizes experts =
          cpu::native_footprint(source_.blueprint, without_experts(target_options(least))).experts;
      if (experts.all > 0 && (is_too_large || *options_.expert_cache_bytes < experts.all)) {
        return fit_beside_experts(trained, experts, options_, [&](int context_length) {
          return plan_for(without_experts(target_options(context_length)), available_bytes,
                          with_projector);
        });
      }
    }
    return fit_context(trained, options_, [&](int context_length) {
      return plan_for(target_options(context_length), available_bytes, with_projector);
    });
  }

  MemoryPlan plan_for(cpu::NativeOptions native, std::uint64_t available_bytes,
                      bool with_projector) const {
    const int context_length = native.context_length;
    native.max_step_outputs =
        std::min(native.max_step_outputs, std::max(options_.parallel, kUsualLogitRows));
    const cpu::NativeFootprint target = cpu::native_footprint(source_.blueprint, native);
    const cpu::NativeFootprint draft =
        draft_ ? cpu::native_footprint(*draft_, draft_options(context_length))
               : cpu::NativeFootprint();
    const cpu::ProjectorFootprint projector =
        with_projector ? projector_bytes_ : cpu::ProjectorFootprint();
    const int sequences = std::max(options_.parallel, 1);
    const std::uint64_t sequence_bytes = target.kv + target.recurrent + draft.kv + draft.recurrent +
                                         checkpoint_bytes(target, context_length, options_);
    return {.context_length = context_length,
            .sequences = sequences,
            .model_bytes = target.weights + draft.weights + projector.weights,
            .context_bytes = sequence_bytes * sequences,
            .compute_bytes = target.scratch + draft.scratch + projector.work +
                             (with_projector ? options_.media_cache_bytes : 0),
            .other_bytes = program_bytes(source_.blueprint.vocabulary_size),
            .available_bytes = available_bytes,
            .margin_bytes = options_.fit_margin_bytes};
  }

  EngineOptions options_;
  std::shared_ptr<Resources> resources_;
  Source source_;
  mutable std::optional<tokenizer::Tokenizer> tokenizer_;
  std::optional<ProjectorSource> projector_;
  cpu::ProjectorFootprint projector_bytes_;
  std::optional<DrafterSource> drafter_;
  std::optional<model::Blueprint> draft_;            // if that is a draft model
  std::optional<model::Blueprint> without_drafter_;  // the model's, if that was only found
  std::vector<model::Adapter> adapters_;
  FileStamps adapter_stamps_{std::vector<std::filesystem::path>()};
  std::optional<ModelInfo> info_;
};

/// Only a GPU that is there is worth giving up exactness for.
bool gets_gpu(const Offload& offload) {
  if (!asks_for_gpu(offload)) return false;
  try {
    if (!llama::find_gpus(offload.devices).empty()) return true;
    warn_of_no_gpu(offload, "libllama finds no GPU");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    warn_of_no_gpu(offload, error.what());
  }
  return false;
}

}  // namespace

std::unique_ptr<Backend> open_native_backend(const EngineOptions& options) {
  if (options.runner == "native") {
    warn_of_no_gpu(options.offload, "the native runner uses the CPU alone");
  } else if (gets_gpu(options.offload)) {
    throw Declined("The native runner uses no GPU");
  }
  const OtherRunner other = options.runner == "native" ? nullptr : libllama_has_architecture;
  const std::filesystem::path path =
      locate(options.model,
             {.on_progress = options.on_progress, .mmproj_auto = finds_projector(options)}, other)
          .path;
  std::unique_ptr<NativeBackend> backend;
  try {
    backend = std::make_unique<NativeBackend>(options);
  } catch (const formats::UnknownKey&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    if (!std::filesystem::is_directory(path)) throw Declined(error.what());
    fail(error.kind(), "{}. A GGUF file of this model may run through libllama", error.what());
  }
  if (!options.mmproj.empty()) backend->open_projector();
  return backend;
}

}  // namespace lockstep::runners
