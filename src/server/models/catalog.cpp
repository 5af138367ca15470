#include "server/models/catalog.h"

#include <algorithm>
#include <exception>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/strings.h"
#include "base/typed_errors.h"
#include "hub/name.h"
#include "hub/selection.h"
#include "hub/settings.h"
#include "options/tables.h"
#include "runners/backend/expert_plan.h"
#include "runners/backend/loader.h"
#include "runners/common/drafter_source.h"
#include "runners/common/projector_source.h"

namespace lockstep::server {
namespace {

/// A fitted context takes at most one of this many parts of the memory that its model's weights
/// leave. If it took all, no two models with long contexts could ever be loaded together.
constexpr std::uint64_t kContextShares = 3;

EngineOptions without_own_drafter(EngineOptions options) {
  if (runners::finds_drafter(options)) options.draft_quant.clear();
  options.drafter_auto = false;
  return options;
}

/// What a model is made for. A reranker can only be told from an embedder with its tokenizer, which
/// is slow to read, so a plain decoder is recognised by its keys first.
Task own_task(runners::Backend& backend) {
  const formats::Metadata& keys = backend.metadata();
  const std::string prefix = keys.find<std::string>("general.architecture").value_or("");
  if (keys.find<bool>(prefix + ".attention.causal").value_or(true) &&
      !keys.contains(prefix + ".pooling_type")) {
    return Task::generate;
  }
  const runners::EmbeddingFacts facts = backend.embedding_facts(backend.read_tokenizer());
  if (facts.why_no_scores.empty()) return Task::rerank;
  return facts.is_encoder || facts.pooling ? Task::embed : Task::generate;
}

/// Whether `wanted` would find the model of this name, were it installed.
bool stands_for(const hub::ModelName& wanted, std::string_view installed) {
  const hub::ModelName model = hub::split_name(installed);
  const std::string named_quant = hub::quant_in_name(wanted.text());
  return std::ranges::any_of(hub::kAllCloseness, [&](hub::Closeness closeness) {
    const std::string& quant =
        closeness == hub::Closeness::like_ollama ? named_quant : wanted.quant;
    // A folder can be given any quantisation, but no other tag.
    const bool fits_quant = quant.empty() || equal_ignoring_case(quant, model.quant) ||
                            (model.quant.empty() && !named_quant.empty());
    return fits_quant && hub::fits(model.repository, wanted, closeness);
  });
}

}  // namespace

std::string_view name_on_disk(const InstalledModel& model) {
  const std::size_t tag = model.load_quant.empty() ? 0 : model.load_quant.size() + 1;
  return std::string_view(model.name).substr(0, model.name.size() - tag);
}

ModelReport report_on_files(const InstalledModel& model) {
  const auto since_1970 = model.modified.time_since_epoch();
  ModelReport report{.name = model.name,
                     .path = model.path,
                     .file_bytes = model.bytes,
                     .modified = std::chrono::floor<std::chrono::seconds>(since_1970).count()};
  const std::string stamp =
      fmt::format("{}\n{}\n{}\n{}{}", model.path.string(), model.bytes, since_1970.count(),
                  model.projector.string(), model.drafter.string());
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    report.digest += fmt::format("{:016x}", hash_text(stamp, seed));
  }
  return report;
}

Catalog::Catalog(OnDemand settings)
    : settings_(std::move(settings)),
      installed_(settings_.options.models_dir, LogLevel::debug),
      available_bytes_(settings_.engine.runtime->implementation()->memory().available_bytes()) {}

std::uint64_t Catalog::budget_bytes() const {
  return available_bytes_ - std::min(settings_.engine.fit_margin_bytes, available_bytes_);
}

std::vector<InstalledModel> Catalog::list() {
  std::vector<InstalledModel> models = installed_.list();
  std::erase_if(models, [](const InstalledModel& model) { return model.is_drafter; });
  const std::lock_guard lock(mutex_);
  for (const InstalledModel& model : models) seen_.insert(ascii_lower(model.name));
  return models;
}

std::optional<InstalledModel> Catalog::find(std::string_view name) {
  std::optional<InstalledModel> model = installed_.find(name);
  if (model && model->is_drafter) return std::nullopt;
  if (model) {
    const std::lock_guard lock(mutex_);
    seen_.insert(ascii_lower(name_on_disk(*model)));
  }
  return model;
}

InstalledModel Catalog::remove(std::string_view name) {
  const std::lock_guard one_at_a_time(removal_mutex_);
  InstalledModel removed = installed_.remove(name);
  ++removals_;
  const std::lock_guard lock(mutex_);
  seen_.insert(ascii_lower(removed.name));
  reports_.erase(removed.name);
  return removed;
}

bool Catalog::is_current(const InstalledModel& model) const {
  const std::optional<InstalledModel> now = installed_.find(model.name);
  return now && report_on_files(*now).digest == report_on_files(model).digest;
}

bool Catalog::has_seen(std::string_view name) const {
  const hub::ModelName wanted = hub::split_name(name);
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(seen_,
                             [&](const std::string& each) { return stands_for(wanted, each); });
}

ModelReport Catalog::report(const InstalledModel& model) {
  ModelReport report = report_on_files(model);
  {
    const std::lock_guard lock(mutex_);
    const auto known = reports_.find(model.name);
    if (known != reports_.end() && known->second.digest == report.digest) return known->second;
  }
  try {
    // On another thread, the warnings about this model stay out of the response to a request that
    // may be for another.
    std::exception_ptr failure;
    std::thread([&] {
      try {
        entry_point([&] { read_header(model, report); });
      } catch (...) {
        failure = std::current_exception();
      }
    }).join();
    if (failure) std::rethrow_exception(failure);
  } catch (const Error& error) {
    report.problem = error.what();
    if (error.kind() != ErrorKind::unsupported) return report;  // The next look may find it mended.
  }
  if (model.load_quant.empty()) {
    const std::lock_guard lock(mutex_);
    reports_.insert_or_assign(model.name, report);
  }
  return report;
}

void Catalog::read_header(const InstalledModel& model, ModelReport& report) const {
  const hub::OfflineScope offline;
  // Nothing in the plain options makes libllama convert a folder, which is too slow for a listing.
  const EngineOptions plain = plain_options(model);
  const std::unique_ptr<runners::Backend> backend = runners::open_backend(plain);
  report.facts = backend->info().facts;
  report.context_length = report.facts.trained_context;
  const Task task = own_task(*backend);
  report.task = task_name(task);
  if (task != Task::generate) return;

  EngineOptions options = options_for(model);
  if (std::filesystem::is_directory(model.path)) options.runner = plain.runner;
  options.offload = plain.offload;
  const ModelInfo info = fit_with_drafter(std::move(options));
  report.facts = info.facts;
  report.context_length = info.memory.context_length;
}

ModelPreview Catalog::preview(const InstalledModel& model) {
  const hub::OfflineScope offline;
  ModelReport described = report(model);
  EngineOptions options =
      described.task == task_name(Task::generate) ? options_for(model) : plain_options(model);
  const std::unique_ptr<runners::Backend> backend = runners::open_backend(options);
  options.defaults = options.defaults.over(options::params_from_metadata(backend->metadata()));
  options.context_length = described.context_length;
  described.facts = backend->info().facts;
  return {std::move(described), Tokenizer(backend->read_tokenizer()), std::move(options)};
}

LoadPlan Catalog::plan(const InstalledModel& model, Task task) const {
  const hub::OfflineScope offline;
  LoadPlan plan;
  MemoryPlan memory;
  if (task == Task::embed || task == Task::rerank) {
    const EngineOptions plain = plain_options(model);
    memory = fit(plain, /*generates=*/false).memory;
    memory.context_bytes = 0;  // An embedder keeps none between calls.
    EmbedderOptions options{.model = plain.model,
                            .quant = plain.quant,
                            .isa = plain.isa,
                            .batch_size = plain.batch_size,
                            .runtime = plain.runtime};
    if (task == Task::rerank) options.pooling = Pooling::rank;
    plan.options = std::move(options);
  } else {
    EngineOptions options = options_for(model);
    const ModelInfo info = fit_with_drafter(options);
    memory = info.memory;
    options.context_length = memory.context_length;
    options.rope.longrope = info.facts.longrope;  // which a given context would choose anew
    if (info.facts.drafter.empty()) options = without_own_drafter(std::move(options));
    if (memory.expert_bytes > 0) {
      runners::announce_expert_cache(memory, options);
      options.expert_cache_bytes = memory.expert_cache_bytes;
    }
    plan.options = std::move(options);
  }
  plan.bytes = memory.total_bytes();

  // A budget that the user set is kept to. The machine's is kept as with -m, where a context that
  // might not fit is only a warning.
  const bool is_strict = settings_.options.models_memory_bytes > 0;
  if (is_strict && plan.bytes > budget_bytes()) {
    fail(ErrorKind::limit_exceeded,
         "{} needs {} MiB with a context of {} tokens, and --models-memory leaves {} MiB",
         model.name, (plan.bytes + kMiB - 1) / kMiB, memory.context_length, budget_bytes() / kMiB);
  }
  if (const std::uint64_t least = memory.model_bytes + memory.other_bytes;
      least > available_bytes_) {
    fail(ErrorKind::limit_exceeded,
         "{} needs {} MiB, and the server has {} MiB; a smaller quantisation needs less",
         model.name, least / kMiB, available_bytes_ / kMiB);
  }
  return plan;
}

/// Without the options that describe models that generate, such as -c, which an encoder may refuse.
EngineOptions Catalog::plain_options(const InstalledModel& model) const {
  // A result that has the model's name, and not a place in this cache, can be verified elsewhere.
  std::error_code absent;
  const bool has_hub_name =
      settings_.options.models_dir.empty() && !std::filesystem::exists(model.name, absent);
  return {.model = has_hub_name ? model.name : model.path.string(),
          .quant = model.load_quant,
          .isa = settings_.engine.isa,
          .batch_size = settings_.engine.batch_size,
          .runtime = settings_.engine.runtime,
          .mmproj_auto = false,
          .drafter_auto = false};
}

const EngineOptions* Catalog::own_options(std::string_view name) const {
  const auto own = std::ranges::find_if(settings_.own_options, [&](const EngineOptions& each) {
    try {
      const std::optional<InstalledModel> named = installed_.find(each.model);
      return named && named->name == name;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument) throw;
      return false;  // The name has come to fit several models.
    }
  });
  return own != settings_.own_options.end() ? &*own : nullptr;
}

EngineOptions Catalog::options_for(const InstalledModel& model) const {
  const EngineOptions* own = own_options(model.name);
  // A folder keeps its adapters and its settings at any quantisation.
  if (own == nullptr && !model.load_quant.empty()) own = own_options(name_on_disk(model));
  EngineOptions options = own != nullptr ? *own : settings_.engine;
  options.model = plain_options(model).model;
  if (!model.load_quant.empty()) options.quant = model.load_quant;
  if (model.drafter.empty()) options.drafter_auto = false;
  if (!runners::finds_projector(options)) return options;

  // The server's bounds on images are only for models with a projector. A client cannot ask for
  // the other runner, so a model whose projector needs that one gets it.
  const auto facts_with = [&](std::string_view runner) {
    EngineOptions trial = plain_options(model);
    trial.runner = runner;
    trial.runtime =
        runners::supposed_runtime(available_bytes_, settings_.engine.runtime->threads());
    trial.fit_margin_bytes = settings_.engine.fit_margin_bytes;
    trial.mmproj_auto = true;
    return inspect_model(trial).facts;
  };
  const bool is_bounded = options.image_min_tokens + options.image_max_tokens > 0;
  if (model.projector.empty() && !is_bounded) return options;
  const ModelFacts facts = facts_with("");
  if (!facts.projector.empty()) return options;
  if (facts.why_no_projector.empty()) options.image_min_tokens = options.image_max_tokens = 0;
  const bool may_choose =
      (options.runner.empty() || options.runner == "auto") && options.lora.empty();
  if (may_choose && facts.why_no_projector.ends_with(runners::kTryLibllama) &&
      runners::libllama_has_architecture(facts.architecture) &&
      !facts_with("llama").projector.empty()) {
    options.runner = "llama";
  }
  return options;
}

ModelInfo Catalog::fit_with_drafter(EngineOptions options) const {
  ModelInfo alone = fit(without_own_drafter(options));
  if (!runners::finds_drafter(options)) return alone;
  // The context is the one that the model has alone, and the drafter gets what that leaves.
  options.context_length = alone.memory.context_length;
  options.rope.longrope = alone.facts.longrope;
  if (alone.memory.expert_bytes > 0) options.expert_cache_bytes = alone.memory.expert_cache_bytes;
  ModelInfo with = fit(std::move(options));
  if (!with.facts.drafter.empty()) return with;
  alone.facts.why_no_drafter = with.facts.why_no_drafter;
  return alone;
}

ModelInfo Catalog::fit(EngineOptions options, bool generates) const {
  const int threads = settings_.engine.runtime->threads();
  options.runtime = runners::supposed_runtime(available_bytes_, threads);
  options.fit_margin_bytes = settings_.engine.fit_margin_bytes;
  ModelInfo info = inspect_model(options);
  // A cache of experts may take a part of the margin, but a budget that the user set is kept to.
  if (generates && settings_.options.models_memory_bytes > 0 &&
      info.memory.total_bytes() > budget_bytes()) {
    EngineOptions within = options;
    within.runtime = runners::supposed_runtime(budget_bytes(), threads);
    within.fit_margin_bytes = 0;
    if (ModelInfo smaller = inspect_model(within); smaller.memory.expert_bytes > 0) return smaller;
  }
  if (info.memory.expert_bytes > 0) return info;

  const std::uint64_t fixed_bytes = info.memory.total_bytes() - info.memory.context_bytes;
  const std::uint64_t left = budget_bytes() - std::min(fixed_bytes, budget_bytes());
  if (options.context_length != 0 || info.memory.context_bytes <= left / kContextShares)
    return info;
  options.fit_margin_bytes += left - left / kContextShares;
  // The wider margin is to shorten the context, and must not cost the model its projector.
  if (options.mmproj.empty()) options.mmproj = info.facts.projector.string();
  return inspect_model(options);
}

}  // namespace lockstep::server
