#include "cli/on_demand_setup.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/log.h"
#include "cli/flags.h"
#include "cli/llama_server_compat.h"
#include "cli/terminal/progress_bar.h"
#include "hub/name.h"
#include "runners/backend/loader.h"
#include "runners/common/drafter_source.h"
#include "runners/common/projector_source.h"

namespace lockstep::cli {
namespace {

/// Whether the options name files that fit one model alone.
bool has_model_parts(const EngineOptions& options) {
  return !options.mmproj.empty() || !options.draft_model.empty() || !options.draft_quant.empty() ||
         !options.lora.empty();
}

EngineOptions without_model_parts(EngineOptions options) {
  if (!options.draft_model.empty() && options.defaults.draft == DraftMode::model) {
    options.defaults.draft = DraftMode::automatic;
  }
  if (!std::exchange(options.mmproj, "").empty()) {
    options.image_min_tokens = options.image_max_tokens = 0;
  }
  options.draft_model.clear();
  options.draft_quant.clear();
  options.lora.clear();
  options.lora_init_without_apply = false;
  return options;
}

/// Downloads the parts that are named on the hub, and refuses those that do not fit the model.
void fetch_model_parts(EngineOptions options, const hub::InstalledModel& model) {
  if (!has_model_parts(options)) return;
  ProgressBar bar;
  options.model = model.path.string();
  options.on_progress = bar.handler();
  inspect_model(options);
}

}  // namespace

OnDemandSetup::OnDemandSetup(ServiceFlags& flags, const options::RegistryOptions& registry,
                             const ConfigFile& config)
    : flags_(flags), registry_(registry), config_(config) {
  EngineOptions& engine = flags.request.engine;
  if (flags.request.model_is_named && !registry.default_model.empty()) {
    throw UsageError("-m names the default model, so --default-model has no use beside it");
  }
  flags.has_models_on_demand =
      !flags.names_a_model() || !registry.models_dir.empty() || !registry.default_model.empty();
  if (!flags.has_models_on_demand) {
    if (!config.sections().empty()) {
      config.fail_at(config.sections().front().line,
                     "a section is for a model that loads on demand, and this server has none");
    }
    for (const auto& row : options::table<options::RegistryOptions>()) {
      if (row.name == "models_memory_bytes" || !row.is_set(registry)) continue;
      notify(LogLevel::warning, "{} has no effect, since this server loads no model on demand",
             words(row.flags).back());
    }
  } else if (!flags.request.model_is_named && default_name().empty() && has_model_parts(engine)) {
    throw UsageError(
        "--draft-quant, --mmproj, -md and --lora belong to one model; name it with "
        "--default-model");
  }

  flags.request.folder = {.path = registry.models_dir, .allows_others = true};
  flags.resolve_names();

  // A runtime's models leave the margin free within its limit too, so the limit includes it.
  const std::uint64_t budget = registry.models_memory_bytes;
  engine.runtime = std::make_shared<Runtime>(
      RuntimeOptions{.threads = engine.threads,
                     .memory_bytes = budget > 0 ? budget + engine.fit_margin_bytes : 0});
}

std::optional<server::OnDemand> OnDemandSetup::prepare() const {
  if (!flags_.has_models_on_demand) return std::nullopt;
  const EngineOptions& given = flags_.request.engine;
  runners::check_options(given);
  const hub::InstalledModels installed(registry_.models_dir);
  server::OnDemand setup{.options = registry_, .engine = without_model_parts(given)};

  const std::optional<hub::InstalledModel> usual = fetch_default(installed);
  if (usual) {
    if (!registry_.default_model.empty()) setup.options.default_model = usual->name;
    setup.own_options.push_back(given);
    setup.own_options.back().model = usual->name;
  }
  for (const ConfigFile::Section& section : config_.sections()) {
    std::optional<hub::InstalledModel> model;
    try {
      model = installed.find(section.name);
    } catch (const Error& error) {
      config_.fail_at(section.line, error.what());
    }
    if (!model) {
      notify(LogLevel::warning, "the config file has a section for {}, which is not installed",
             section.name);
    }
    const std::string& name = model ? model->name : section.name;
    auto own = std::ranges::find(setup.own_options, name, &EngineOptions::model);
    if (own == setup.own_options.end()) own = setup.own_options.insert(own, setup.engine);
    *own = with_section(std::move(*own), section);
    own->model = name;
  }
  for (const EngineOptions& own : setup.own_options) {
    if (const auto model = installed.find(own.model)) fetch_model_parts(own, *model);
  }
  return setup;
}

std::string OnDemandSetup::default_name() const {
  if (!registry_.default_model.empty()) return registry_.default_model;
  return flags_.request.model_is_named || !registry_.models_dir.empty()
             ? ""
             : std::string(kDefaultModel);
}

std::optional<hub::InstalledModel> OnDemandSetup::fetch_default(
    const hub::InstalledModels& installed) const {
  const std::string name = default_name();
  if (name.empty()) return std::nullopt;
  try {
    // For a model that is cached, this fetches only the settings files that it may lack.
    if (registry_.models_dir.empty() && hub::parse_hub_name(name)) {
      ProgressBar bar;
      pull_model(name, {.on_progress = bar.handler(),
                        .mmproj_auto = runners::finds_projector(flags_.request.engine),
                        .drafter_auto = runners::finds_drafter(flags_.request.engine)});
    }
    if (std::optional<hub::InstalledModel> model = installed.find(name)) return model;
    fail(ErrorKind::not_found, "the default model {} is not installed; -m takes a path", name);
  } catch (const Error& error) {
    const bool is_needed =
        !registry_.default_model.empty() || has_model_parts(flags_.request.engine);
    if (is_needed || error.kind() == ErrorKind::cancelled) throw;
    notify(LogLevel::warning, "{}; the smallest installed model is the default", error.what());
    return std::nullopt;
  }
}

EngineOptions OnDemandSetup::with_section(EngineOptions options,
                                          const ConfigFile::Section& section) const {
  RequestFlags own;
  own.engine = std::move(options);
  std::string unused;
  Flags flags = with_llama_server_flags(own.engine_and_request_flags(), own.engine, unused);
  // These belong to the service, or to the threads and the budget that all models share.
  std::erase_if(flags, [](const Flag& flag) {
    return flag.group == "Chat" || flag.names == "--reasoning-effort" || flag.option == "model" ||
           flag.option == "threads" || flag.option == "fit_margin_bytes";
  });
  config_.apply(section, flags);
  try {
    flags_.request.folder.resolve_drafter(own.engine);
    runners::check_options(own.engine);
  } catch (const Error& error) {
    config_.fail_at(section.line, error.what());
  }
  return std::move(own.engine);
}

}  // namespace lockstep::cli
