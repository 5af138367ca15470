#include "server/models/registry.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "engine/options.h"
#include "hub/name.h"
#include "os/entry.h"
#include "runners/common/drafter_source.h"
#include "server/models/residents.h"

namespace lockstep::server {
namespace {

/// A longer name is no model's, and is not worth a search.
constexpr std::size_t kMaxModelNameBytes = 1024;

std::vector<std::shared_ptr<const ServedModel>> fixed_models(const Models& loaded,
                                                             const ServiceOptions& options) {
  std::vector<std::shared_ptr<const ServedModel>> models;
  const auto add = [&](ServedModel model) {
    if (models.empty() && (model.engine != nullptr || !loaded.on_demand)) {
      model.aliases = options.aliases;
    }
    model.name = model.aliases.empty() ? model.facts.name : model.aliases.front();
    models.push_back(std::make_shared<const ServedModel>(std::move(model)));
  };
  if (loaded.engine != nullptr) add(served_model(*loaded.engine));
  if (loaded.embedder != nullptr) add(served_model(*loaded.embedder, Task::embed));
  if (loaded.reranker != nullptr) add(served_model(*loaded.reranker, Task::rerank));
  return models;
}

int slots_of(const Models& models) {
  const int chosen = models.engine != nullptr ? models.engine->options().parallel
                     : models.on_demand       ? models.on_demand->engine.parallel
                                              : 0;
  return chosen != 0 ? chosen : engine::Options().max_running;
}

bool does_task(const ServedModel& model, Task task) {
  return task == Task::none || task == Task::text || model.task == task_name(task);
}

bool is_among(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

/// A folder at another quantisation is another model.
bool is_loaded_from(const ServedModel& model, const InstalledModel& installed) {
  return is_same_file(model.facts.path, installed.path) &&
         (installed.load_quant.empty() || installed.load_quant == model.facts.quant);
}

ModelReport report_on_fixed(const ServedModel& model) {
  InstalledModel files{
      .name = model.name, .path = model.facts.path, .bytes = model.facts.file_bytes};
  if (const std::optional<FileFacts> found = find_facts(model.facts.path)) {
    files.modified = std::chrono::time_point_cast<std::chrono::system_clock::duration>(
        std::chrono::file_clock::to_sys(found->written));
  }
  ModelReport report = report_on_files(files);
  report.aliases = model.aliases;
  report.task = model.task;
  report.facts = model.facts;
  report.context_length = model.context_length;
  report.state = ModelReport::State::loaded;
  report.memory_bytes =
      model.engine != nullptr ? model.engine->info().memory.total_bytes() : model.facts.file_bytes;
  return report;
}

[[noreturn]] void fail_as_unknown(std::string_view name) {
  fail(ErrorKind::not_found, "model '{:.200}' not found; /v1/models lists the models", name);
}

}  // namespace

/// One of the two is set.
struct Registry::Choice {
  std::shared_ptr<const ServedModel> fixed;
  std::optional<InstalledModel> installed;
};

Registry::Registry(const Models& models, const ServiceOptions& options)
    : fixed_(fixed_models(models, options)),
      default_aliases_(models.on_demand && models.engine == nullptr ? options.aliases
                                                                    : std::vector<std::string>()),
      slots_(slots_of(models)),
      withheld_(models.refuses_other_names && !models.on_demand
                    ? std::make_unique<hub::InstalledModels>("", LogLevel::debug)
                    : nullptr),
      catalog_(models.on_demand ? std::make_unique<Catalog>(*models.on_demand) : nullptr),
      residents_(catalog_ ? std::make_unique<Residents>(*catalog_) : nullptr) {}

Registry::~Registry() = default;

void Registry::check_offers(Task task) const {
  if (catalog_ || first_fixed(task)) return;
  throw Failure(
      501, task == Task::embed    ? "no model is loaded for embeddings; start with --embedding"
           : task == Task::rerank ? "no model is loaded for reranking; start with --rerank"
                                  : "no model is loaded for generating text; start with -m MODEL, "
                                    "and give --embedding and --rerank models of their own");
}

std::shared_ptr<const ServedModel> Registry::first_fixed(Task task) const {
  const auto found =
      std::ranges::find_if(fixed_, [&](const auto& model) { return does_task(*model, task); });
  return found != fixed_.end() ? *found : nullptr;
}

Registry::Choice Registry::choose(Task task, std::string_view name, UnknownName unknown) {
  check_offers(task);
  if (name.empty() || is_among(default_aliases_, name)) return choose_default(task);

  // A fixed model that cannot do the task leaves it to the default.
  bool names_fixed = false;
  const auto find_fixed = [&](const auto& is_named) {
    for (const auto& model : fixed_) {
      if (!is_named(*model)) continue;
      if (does_task(*model, task)) return model;
      names_fixed = true;
    }
    return std::shared_ptr<const ServedModel>();
  };
  if (auto model = find_fixed([&](const ServedModel& each) {
        return each.name == name || each.facts.name == name || is_among(each.aliases, name);
      })) {
    return {.fixed = std::move(model)};
  }
  if (std::optional<InstalledModel> installed = names_fixed ? std::nullopt : find_installed(name)) {
    if (auto model = find_fixed([&](const auto& each) { return is_loaded_from(each, *installed); }))
      return {.fixed = std::move(model)};
    if (catalog_) return {.installed = std::move(installed)};
    if (!names_fixed) {
      fail(ErrorKind::not_found,
           "model '{:.200}' is installed, but this server was started with {} alone; without -m it "
           "offers every installed model",
           name, first_fixed(task)->name);
    }
  }
  if (names_fixed) return choose_default(task);

  // Whoever names a model that has been deleted would not want another to answer for it.
  if (unknown == UnknownName::is_not_found ||
      (catalog_ && name.size() <= kMaxModelNameBytes && catalog_->has_seen(name))) {
    if (residents_) residents_->expire(name);
    fail_as_unknown(name);
  }
  Choice usual = choose_default(task);
  if (usual.installed && contains(name, "/")) {
    notify(LogLevel::warning, "the request names a model that is not installed, so {} answers",
           usual.installed->name);
  }
  return usual;
}

std::optional<InstalledModel> Registry::find_installed(std::string_view name) {
  if (name.size() > kMaxModelNameBytes) return std::nullopt;
  if (catalog_) return catalog_->find(name);
  try {
    return withheld_ ? withheld_->find(name) : std::nullopt;
  } catch (const Error&) {
    // A server of fixed models needs no cache, and a name that fits several models is none's.
    return std::nullopt;
  }
}

Registry::Choice Registry::choose_default(Task task) {
  const bool takes_any = task == Task::none || task == Task::text;
  if (auto model = first_fixed(takes_any && catalog_ ? Task::generate : task)) {
    return {.fixed = std::move(model)};
  }
  if (auto model = installed_default(task)) return {.installed = std::move(model)};
  if (takes_any) {
    if (!fixed_.empty()) return {.fixed = fixed_.front()};
    for (const Task other : {Task::embed, Task::rerank}) {
      if (auto model = installed_default(other)) return {.installed = std::move(model)};
    }
  }
  const std::filesystem::path& folder = catalog_->settings().options.models_dir;
  throw Failure(501, fmt::format("no model that can {} is installed; {}", task_name(task),
                                 folder.empty() ? "get one with `lockstep pull`"
                                                : "put one in the folder of --models-dir"));
}

/// The usual model for the task if it is installed, and otherwise the smallest that is made for it.
std::optional<InstalledModel> Registry::installed_default(Task task) {
  const std::string& chosen = catalog_->settings().options.default_model;
  const bool generates = task != Task::embed && task != Task::rerank;
  if (generates && !chosen.empty()) {
    if (std::optional<InstalledModel> model = catalog_->find(chosen)) return model;
    fail(ErrorKind::not_found, "the default model {} is no longer installed", chosen);
  }
  const std::string_view usual = generates             ? kDefaultModel
                                 : task == Task::embed ? kDefaultEmbeddingModel
                                                       : kDefaultRerankModel;
  if (std::optional<InstalledModel> model = catalog_->find(usual)) return model;
  std::vector<InstalledModel> models = catalog_->list();
  std::ranges::stable_sort(models, {}, &InstalledModel::bytes);
  for (InstalledModel& model : models) {
    if (catalog_->report(model).task == task_name(task)) return std::move(model);
  }
  return std::nullopt;
}

/// Empty if no installed model is the default for generating.
std::string Registry::default_name() {
  try {
    const auto model =
        first_fixed(Task::generate) ? std::nullopt : installed_default(Task::generate);
    return model ? model->name : "";
  } catch (const Error&) {
    return "";  // The requests that need it are told why.
  }
}

std::vector<std::string> Registry::aliases_of(const InstalledModel& model) {
  if (default_aliases_.empty() || model.name != default_name()) return {};
  return default_aliases_;
}

template <class Use>
auto Registry::with_choice(Task task, std::string_view name, UnknownName unknown, const Use& use) {
  for (;;) {
    // A model that is deleted and installed again may have the same sizes and times.
    const std::uint64_t removals = catalog_ ? catalog_->removals() : 0;
    const Choice choice = choose(task, name, unknown);
    try {
      return use(choice);
    } catch (const std::exception&) {
      if (!choice.installed ||
          (catalog_->is_current(*choice.installed) && catalog_->removals() == removals)) {
        throw;
      }
    }
  }
}

Task Registry::task_to_load_for(const InstalledModel& model, Task wanted) {
  if (wanted == Task::embed || wanted == Task::rerank) return wanted;
  // With a header that cannot be read, it is left to the load to say why.
  const std::string_view own = catalog_->report(model).task;
  const Task made_for = own == task_name(Task::embed)    ? Task::embed
                        : own == task_name(Task::rerank) ? Task::rerank
                                                         : Task::generate;
  if (made_for != Task::generate && (wanted == Task::generate || wanted == Task::prompt)) {
    fail(ErrorKind::invalid_argument, "{} is a model to {} with, and does not generate text",
         model.name, own);
  }
  return made_for;
}

std::shared_ptr<const ServedModel> Registry::acquire(Task task, std::string_view name,
                                                     UnknownName unknown, const Demand& demand) {
  return with_choice(task, name, unknown, [&](const Choice& choice) {
    if (!choice.installed) return choice.fixed;
    const InstalledModel& model = *choice.installed;
    return residents_->acquire(model, task_to_load_for(model, task), aliases_of(model), demand);
  });
}

void Registry::unload(std::string_view name) {
  const Choice choice = choose(Task::none, name, UnknownName::is_not_found);
  if (choice.installed) return residents_->expire(choice.installed->name);
  notify(LogLevel::warning, "{} stays loaded, since the server was started with it",
         choice.fixed->name);
}

ModelReport Registry::report_on(const InstalledModel& model, std::vector<std::string> aliases) {
  ModelReport report = catalog_->report(model);
  report.aliases = std::move(aliases);
  residents_->add_state(report);
  return report;
}

std::vector<ModelReport> Registry::offered() {
  std::vector<ModelReport> reports;
  for (const auto& model : fixed_) reports.push_back(report_on_fixed(*model));
  if (!catalog_) return reports;
  const std::string first = default_name();
  for (const InstalledModel& model : catalog_->list()) {
    const auto is_same = [&](const auto& each) { return is_loaded_from(*each, model); };
    if (std::ranges::any_of(fixed_, is_same)) continue;
    if (model.name == first) {
      reports.insert(reports.begin(), report_on(model, default_aliases_));
    } else {
      reports.push_back(report_on(model, {}));
    }
  }
  return reports;
}

std::vector<ModelReport> Registry::loaded() const {
  std::vector<ModelReport> reports = residents_ ? residents_->loaded() : std::vector<ModelReport>();
  for (const auto& model : fixed_) reports.push_back(report_on_fixed(*model));
  return reports;
}

ModelReport Registry::describe(std::string_view name, UnknownName unknown) {
  const Choice choice = choose(Task::none, name, unknown);
  return choice.installed ? report_on(*choice.installed, aliases_of(*choice.installed))
                          : report_on_fixed(*choice.fixed);
}

ModelPreview Registry::preview(std::string_view name, UnknownName unknown) {
  return with_choice(Task::none, name, unknown, [&](const Choice& choice) -> ModelPreview {
    if (!choice.installed) return preview_of(*choice.fixed, report_on_fixed(*choice.fixed));
    ModelReport report = report_on(*choice.installed, aliases_of(*choice.installed));
    if (std::optional<ModelPreview> resident = residents_->preview(report)) {
      return std::move(*resident);
    }
    ModelPreview preview = catalog_->preview(*choice.installed);
    preview.report.aliases = std::move(report.aliases);
    return preview;
  });
}

Activity Registry::activity(std::string_view name) const {
  Activity activity{.loaded = static_cast<int>(fixed_.size())};
  if (const auto model = first_fixed(Task::generate);
      model && (name.empty() || name == model->name))
    activity.add(*model->engine);
  if (residents_) residents_->add_activity(name, activity);
  return activity;
}

void Registry::check_files() const {
  for (const auto& model : fixed_) {
    model->engine != nullptr ? model->engine->check_model() : model->embedder->check_model();
  }
}

bool Registry::autoloads() const {
  return !catalog_ || catalog_->settings().options.models_autoload;
}

bool Registry::offers_cache() const {
  return catalog_ && catalog_->settings().options.models_dir.empty();
}

void Registry::pull(std::string_view name, const ProgressHandler& on_progress) {
  const std::optional<hub::ModelName> on_hub = hub::parse_hub_name(name);
  if (!offers_cache() || !on_hub) {
    // Many programs pull a model before each use, by the name that they go on to ask for.
    try {
      if (!name.empty()) return static_cast<void>(describe(name));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::not_found) throw;
    }
    if (offers_cache()) {
      fail(ErrorKind::not_found,
           "model '{:.200}' not found; models come from Hugging Face, as owner/name[:quant]", name);
    }
    throw Failure(403,
                  "this server would not offer a downloaded model, since it was started with "
                  "-m or --models-dir");
  }
  if (std::error_code absent; std::filesystem::exists(on_hub->text(), absent)) {
    throw Failure(409, "a file in the server's working folder has that name");
  }
  pull_model(on_hub->text(), {.update = true,
                              .on_progress = on_progress,
                              .drafter_auto = runners::finds_drafter(catalog_->settings().engine)});
}

void Registry::remove(std::string_view name) {
  if (name.empty()) fail(ErrorKind::invalid_argument, "the name of the model to delete is empty");
  const Choice choice = choose(Task::none, name, UnknownName::is_not_found);
  if (choice.fixed)
    throw Failure(403, "a model that the server was started with cannot be deleted");
  if (!offers_cache()) {
    throw Failure(403,
                  "the files in --models-dir could not be downloaded again, so the server does "
                  "not delete them; remove them yourself");
  }
  residents_->retire(catalog_->remove(name));
}

}  // namespace lockstep::server
