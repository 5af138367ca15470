// The installed models that a server offers: what each one's header says, and how it would be
// loaded. Nothing here reads weights or uses the network.

#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hub/installed.h"
#include "server/models/model_report.h"
#include "server/service.h"

namespace lockstep::server {

using hub::InstalledModel;

/// How to load one model for one task.
struct LoadPlan {
  std::variant<EngineOptions, EmbedderOptions> options;
  std::uint64_t bytes = 0;  ///< With its context full.
};

/// Any threads may share one.
class Catalog {
 public:
  /// The budget is what the runtime has available at this moment.
  explicit Catalog(OnDemand settings);

  const OnDemand& settings() const { return settings_; }
  /// What the models may plan for together, after the margin.
  std::uint64_t budget_bytes() const;

  /// These two are as in hub::InstalledModels, but they leave out drafters.
  std::vector<InstalledModel> list();
  std::optional<InstalledModel> find(std::string_view name);
  InstalledModel remove(std::string_view name);
  /// How many models remove() has deleted.
  std::uint64_t removals() const { return removals_; }
  /// Whether the model's name still leads to the same files.
  bool is_current(const InstalledModel& model) const;
  /// Whether this name stands for a model that list() or find() has ever given.
  bool has_seen(std::string_view name) const;

  /// All but the aliases and the state. It reads a header once for each version of the files.
  ModelReport report(const InstalledModel& model);
  /// It reads the header and the tokenizer, and throws if the model cannot run.
  ModelPreview preview(const InstalledModel& model);
  /// The plan depends on the model and the budget alone, so that a model has the same context
  /// whatever else is loaded. It throws if the model cannot run, or could never fit.
  LoadPlan plan(const InstalledModel& model, Task task) const;

 private:
  EngineOptions plain_options(const InstalledModel& model) const;
  const EngineOptions* own_options(std::string_view name) const;
  EngineOptions options_for(const InstalledModel& model) const;
  ModelInfo fit(EngineOptions options, bool generates = true) const;
  ModelInfo fit_with_drafter(EngineOptions options) const;
  void read_header(const InstalledModel& model, ModelReport& report) const;

  const OnDemand settings_;
  const hub::InstalledModels installed_;
  const std::uint64_t available_bytes_;  // with the margin

  std::mutex removal_mutex_;  // A second removal would take the first for a download.
  std::atomic<std::uint64_t> removals_ = 0;

  mutable std::mutex mutex_;
  std::map<std::string, ModelReport, std::less<>> reports_;  // by name
  std::set<std::string, std::less<>> seen_;                  // in lower case
};

/// The model's name, without any quantisation that is applied at its load.
std::string_view name_on_disk(const InstalledModel& model);

/// The part of a report that takes no look inside the files.
ModelReport report_on_files(const InstalledModel& model);

}  // namespace lockstep::server
