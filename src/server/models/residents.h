// The models that are loaded on demand, and the one thread that loads and unloads them.
//
// A call that wants a model becomes one of its users, first while it waits for the load and then
// while it runs. A model that has a user is never unloaded. Loads take turns in order of arrival.
// If the next one does not fit, the idle model that was used longest ago is unloaded. If none is
// idle, one of the busy ones yields: it takes no new users, so that it comes to be idle however
// many requests arrive for it, and those then queue for a load of their own.
//
// The mutex is never held while a model is planned, loaded or destroyed.

#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "server/models/catalog.h"

namespace lockstep::server {

class Residents {
 public:
  explicit Residents(const Catalog& catalog);
  /// Stops a load, and unloads everything.
  ~Residents();
  Residents(const Residents&) = delete;
  Residents& operator=(const Residents&) = delete;

  /// As Registry::acquire(). A model is loaded once for each of generate, embed and rerank.
  std::shared_ptr<const ServedModel> acquire(const InstalledModel& model, Task task,
                                             const std::vector<std::string>& aliases,
                                             const Demand& demand);
  /// The models from these files go as soon as they are idle.
  void expire(std::string_view name);
  /// The same for files that have been deleted. Their models also take no new users.
  void retire(const InstalledModel& deleted);

  /// Fills in the state of a model, or else why its last load failed.
  void add_state(ModelReport& report) const;
  std::vector<ModelReport> loaded() const;
  /// Nothing unless it is loaded.
  std::optional<ModelPreview> preview(const ModelReport& model) const;
  void add_activity(std::string_view name, Activity& activity) const;

 private:
  struct Resident;
  class Use;
  using Lock = std::unique_lock<std::mutex>;

  /// Null while the model yields.
  std::shared_ptr<Resident> find_or_queue(const InstalledModel& model, Task task,
                                          const std::vector<std::string>& aliases, bool may_load);
  const Resident* find_current(const ModelReport& model) const;

  // These run on the thread, and let go of the lock for their slow parts.

  void keep_house();
  /// Returns false if there is nothing to do until something changes.
  bool do_next_job(Lock& lock);
  bool has_room_for(const LoadPlan& plan) const;
  void load(Resident& resident, Lock& lock);
  void unload(Resident& resident, Lock& lock);
  void give_up(Resident& resident) noexcept;

  const Catalog& catalog_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<Resident>> residents_;  // in order of arrival
  const Resident* yielding_ = nullptr;
  bool stopping_ = false;

  std::map<std::string, std::string> failures_;           // of the last load, by the files' digest
  std::map<std::string, Status, std::less<>> past_work_;  // of unloaded engines, by name
  std::uint64_t loads_ = 0;
  std::uint64_t unloads_ = 0;

  std::thread thread_;
};

}  // namespace lockstep::server
