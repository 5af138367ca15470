// The models of a service: which of them a request gets, and when they come and go.
//
// A fixed model is one that the service was started with, such as that of -m. It stays loaded. A
// service may also offer the installed models on demand. Three parts do that:
//
//   Catalog    (catalog.h)    what is installed, by name, and what each model's header says
//   Residents  (residents.h)  those that are in memory, and the thread that loads and unloads them
//   Registry   (here)         from the name in a request to a model of either kind

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/installed.h"
#include "server/models/model_report.h"
#include "server/service.h"

namespace lockstep::server {

class Catalog;
class Residents;

/// What becomes of a name that is no model's, such as "gpt-4o". An empty name is always the
/// default.
enum class UnknownName { takes_default, is_not_found };

/// Any threads may share one. A name is never taken for a path, and only pull() downloads.
class Registry {
 public:
  Registry(const Models& models, const ServiceOptions& options);
  /// Every model that acquire() gave must have been let go.
  ~Registry();

  /// Throws a 501 if no name could give a model for the task. It is quick.
  void check_offers(Task task) const;

  /// The model for one call, which stays loaded until the pointer and its copies are gone. It waits
  /// for the load, and before that for other models to make room.
  std::shared_ptr<const ServedModel> acquire(Task task, std::string_view name, UnknownName unknown,
                                             const Demand& demand);
  /// Unloads a model once its requests have ended, and returns at once. A model that is not loaded
  /// is no error. A fixed model stays, with a warning. An unknown name is a 404.
  void unload(std::string_view name);

  // These load nothing, and keep nothing loaded.

  /// Every model that a request may name, the default first. One that cannot run has a `problem`.
  std::vector<ModelReport> offered();
  /// Those of them that are in memory, and any deleted one that is still finishing its requests.
  std::vector<ModelReport> loaded() const;
  ModelReport describe(std::string_view name, UnknownName unknown = UnknownName::is_not_found);
  /// It takes as long as reading a tokenizer, unless the model is loaded.
  ModelPreview preview(std::string_view name, UnknownName unknown = UnknownName::is_not_found);
  /// The work of the generating model of this exact name, or with an empty name of all of them.
  Activity activity(std::string_view name = {}) const;
  /// Throws if the files of a fixed model have been overwritten. Any other is simply loaded again.
  void check_files() const;
  /// Whether a request that names a model loads it, unless the request says otherwise.
  bool autoloads() const;
  /// How many requests one model runs at once.
  int slots() const { return slots_; }

  // A route must call Call::require_trust() before these. Both are a 403 unless the
  // service offers the Hugging Face cache, though pulling a model that it has anyway succeeds.

  /// Downloads or updates a model of the hub. A handler that returns false stops it.
  void pull(std::string_view name, const ProgressHandler& on_progress);
  /// Deletes an installed model's files. Its running requests finish, and those that wait for its
  /// load may get a 404. So does an unknown name.
  void remove(std::string_view name);

 private:
  struct Choice;

  Choice choose(Task task, std::string_view name, UnknownName unknown);
  Choice choose_default(Task task);
  /// Returns `use(choice)`. If that fails while the model is being deleted or replaced, the name is
  /// looked up again, so the call gets the new files or a 404.
  template <class Use>
  auto with_choice(Task task, std::string_view name, UnknownName unknown, const Use& use);
  Task task_to_load_for(const hub::InstalledModel& model, Task wanted);
  std::shared_ptr<const ServedModel> first_fixed(Task task) const;
  std::optional<hub::InstalledModel> find_installed(std::string_view name);
  std::optional<hub::InstalledModel> installed_default(Task task);
  std::string default_name();
  std::vector<std::string> aliases_of(const hub::InstalledModel& model);
  ModelReport report_on(const hub::InstalledModel& model, std::vector<std::string> aliases);
  bool offers_cache() const;

  const std::vector<std::shared_ptr<const ServedModel>> fixed_;  // the main one first
  const std::vector<std::string> default_aliases_;               // unless they are a fixed model's
  const int slots_;
  const std::unique_ptr<hub::InstalledModels> withheld_;  // for Models::refuses_other_names
  // Both are null unless models load on demand.
  const std::unique_ptr<Catalog> catalog_;
  const std::unique_ptr<Residents> residents_;
};

}  // namespace lockstep::server
