#include "server/models/residents.h"

#include <algorithm>
#include <ctime>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/optional_work.h"
#include "hub/settings.h"
#include "os/address_space.h"
#include "runners/common/resources.h"

namespace lockstep::server {
namespace {

/// Lets go of a lock for as long as it lives.
class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<std::mutex>& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  std::unique_lock<std::mutex>& lock_;
};

}  // namespace

struct Residents::Resident {
  enum class Stage { queued, loading, loaded, failed };

  InstalledModel source;
  Task task = Task::generate;
  ModelReport files;  // with the aliases
  std::chrono::milliseconds keep_alive{};

  Stage stage = Stage::queued;
  bool is_retired = false;  // Its files are gone or replaced, so it only finishes its requests.
  int users = 0;
  Clock::time_point last_used = Clock::now();
  int failure_status = 0;
  std::string failure;

  // Only the thread writes these, and others read them only while the stage is `loaded`.
  std::optional<LoadPlan> plan;
  std::optional<Engine> engine;
  std::optional<Embedder> embedder;
  std::optional<ServedModel> served;

  bool is_loaded() const { return stage == Stage::loaded; }

  Clock::time_point expiry() const {
    if (users > 0 || stage == Stage::loading) return Clock::time_point::max();
    // One that is still queued has lost its users before its turn came.
    if (stage == Stage::queued || is_retired) return last_used;
    return keep_alive.count() < 0 ? Clock::time_point::max() : last_used + keep_alive;
  }
  /// From then on it counts as gone, though the thread may be busy with a load.
  bool has_expired() const { return expiry() <= Clock::now(); }

  void add_state(ModelReport& report) const {
    report.state = is_loaded() ? ModelReport::State::loaded : ModelReport::State::loading;
    if (!is_loaded()) return;
    report.facts = served->facts;
    report.context_length = served->context_length;
    report.memory_bytes = plan->bytes;
    const Clock::duration stay = is_retired ? Clock::duration() : keep_alive;
    if (stay.count() < 0) return;
    const Clock::duration left = users > 0 ? stay : expiry() - Clock::now();
    report.expires = std::time(nullptr) + std::chrono::ceil<std::chrono::seconds>(left).count();
  }

  ModelReport report() const {
    ModelReport made = files;
    made.task = task_name(task);
    add_state(made);
    return made;
  }
};

/// Makes a call one of a model's users. It must not be destroyed while the mutex is held.
class Residents::Use {
 public:
  explicit Use(Residents& owner) : owner_(owner) {}
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;

  ~Use() {
    if (!resident_) return;
    const std::lock_guard lock(owner_.mutex_);
    resident_->last_used = Clock::now();
    if (--resident_->users == 0) owner_.changed_.notify_all();
  }

  /// With the mutex held.
  Resident& begin(std::shared_ptr<Resident> resident) {
    resident_ = std::move(resident);
    ++resident_->users;
    resident_->last_used = Clock::now();
    return *resident_;
  }

 private:
  Residents& owner_;
  std::shared_ptr<Resident> resident_;
};

Residents::Residents(const Catalog& catalog)
    : catalog_(catalog), thread_([this] { keep_house(); }) {}

Residents::~Residents() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

std::shared_ptr<const ServedModel> Residents::acquire(const InstalledModel& model, Task task,
                                                      const std::vector<std::string>& aliases,
                                                      const Demand& demand) {
  // These two take the mutex as they end, so they come before the lock.
  const auto use = std::make_shared<Use>(*this);
  const std::stop_callback on_stop(demand.stop, [this] {
    const std::lock_guard guard(mutex_);
    changed_.notify_all();
  });
  Lock lock(mutex_);
  const auto wait = [&] {
    if (demand.stop.stop_requested() || Clock::now() >= demand.deadline) {
      fail(ErrorKind::cancelled, "the request ended before {} was loaded", model.name);
    }
    changed_.wait_until(lock, waitable(demand.deadline));
  };

  std::shared_ptr<Resident> found;
  while (!(found = find_or_queue(model, task, aliases, demand.may_load))) wait();
  Resident& resident = use->begin(std::move(found));
  if (demand.keep_alive) resident.keep_alive = *demand.keep_alive;
  while (!resident.is_loaded()) {
    if (resident.stage == Resident::Stage::failed) {
      throw Failure(resident.failure_status,
                    fmt::format("cannot load {}: {}", model.name, resident.failure));
    }
    wait();
  }
  return {use, &*resident.served};
}

std::shared_ptr<Residents::Resident> Residents::find_or_queue(
    const InstalledModel& model, Task task, const std::vector<std::string>& aliases,
    bool may_load) {
  ModelReport files = report_on_files(model);
  for (const std::shared_ptr<Resident>& each : residents_) {
    if (each->files.name != model.name || each->is_retired || each->has_expired()) continue;
    if (each->files.digest != files.digest) {
      each->is_retired = true;
      changed_.notify_all();
    } else if (each->task == task) {
      return each.get() != yielding_ ? each : nullptr;
    }
  }
  if (!may_load) {
    throw Failure(400,
                  fmt::format("{} is not loaded, and autoload is off; POST /models/load loads it",
                              model.name));
  }
  files.aliases = aliases;
  residents_.push_back(
      std::make_shared<Resident>(Resident{.source = model,
                                          .task = task,
                                          .files = std::move(files),
                                          .keep_alive = catalog_.settings().options.keep_alive}));
  changed_.notify_all();
  return residents_.back();
}

void Residents::expire(std::string_view name) {
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Resident>& each : residents_) {
    if (each->source.name == name || name_on_disk(each->source) == name) each->keep_alive = {};
  }
  changed_.notify_all();
}

void Residents::retire(const InstalledModel& deleted) {
  const std::string digest = report_on_files(deleted).digest;
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Resident>& each : residents_) {
    if (name_on_disk(each->source) == deleted.name) each->is_retired = true;
  }
  failures_.erase(digest);
  changed_.notify_all();
}

/// Of a model that is there for several tasks, a loaded one that generates comes first.
const Residents::Resident* Residents::find_current(const ModelReport& model) const {
  const auto rank = [](const Resident& each) {
    return std::pair(each.is_loaded(), each.task == Task::generate);
  };
  const Resident* best = nullptr;
  for (const std::shared_ptr<Resident>& each : residents_) {
    if (each->files.name != model.name || each->files.digest != model.digest) continue;
    if (each->is_retired || each->has_expired()) continue;
    if (best == nullptr || rank(*each) > rank(*best)) best = each.get();
  }
  return best;
}

void Residents::add_state(ModelReport& report) const {
  const std::lock_guard lock(mutex_);
  if (const Resident* resident = find_current(report)) return resident->add_state(report);
  const auto failure = failures_.find(report.digest);
  if (failure != failures_.end()) report.problem = failure->second;
}

std::vector<ModelReport> Residents::loaded() const {
  std::vector<ModelReport> reports;
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Resident>& each : residents_) {
    if (each->is_loaded() && !each->has_expired()) reports.push_back(each->report());
  }
  return reports;
}

std::optional<ModelPreview> Residents::preview(const ModelReport& model) const {
  const std::lock_guard lock(mutex_);
  const Resident* resident = find_current(model);
  if (resident == nullptr || !resident->is_loaded() || task_name(resident->task) != model.task) {
    return std::nullopt;
  }
  return preview_of(*resident->served, resident->report());
}

void Residents::add_activity(std::string_view name, Activity& activity) const {
  if (!activity.engines) activity.engines.emplace();
  const std::lock_guard lock(mutex_);
  for (const auto& [past_name, work] : past_work_) {
    if (name.empty() || name == past_name) add_counters(work, *activity.engines);
  }
  for (const std::shared_ptr<Resident>& each : residents_) {
    if (!each->is_loaded()) continue;
    ++activity.loaded;
    activity.planned_bytes += each->plan->bytes;
    if (each->engine && (name.empty() || name == each->files.name)) activity.add(*each->engine);
  }
  activity.loads = loads_;
  activity.unloads = unloads_;
  activity.budget_bytes = catalog_.budget_bytes();
}

void Residents::keep_house() {
  Lock lock(mutex_);
  while (!stopping_) {
    if (do_next_job(lock)) continue;
    Clock::time_point next = Clock::time_point::max();
    for (const std::shared_ptr<Resident>& each : residents_) next = std::min(next, each->expiry());
    changed_.wait_until(lock, waitable(next));
  }
}

bool Residents::do_next_job(Lock& lock) {
  const auto choose_to_yield = [&](const Resident* resident) {
    if (std::exchange(yielding_, resident) != resident) changed_.notify_all();
  };
  if (const auto expired = std::ranges::find_if(residents_, &Resident::has_expired);
      expired != residents_.end()) {
    unload(**expired, lock);
    return true;
  }
  const auto queued = std::ranges::find_if_not(residents_, &Resident::is_loaded);
  if (queued == residents_.end()) {
    choose_to_yield(nullptr);
    return false;
  }

  // The copy keeps it alive while the lock is released.
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
  const std::shared_ptr<Resident> next = *queued;
  try {
    // The plan comes first, so that no model makes room for one that cannot run.
    if (!next->plan) {
      const Unlocked unlocked(lock);
      next->plan = catalog_.plan(next->source, next->task);
      return true;
    }
    // Loads are in order of arrival, so all the models before this one are loaded.
    if (queued == residents_.begin() || has_room_for(*next->plan)) {
      choose_to_yield(nullptr);
      load(*next, lock);
      return true;
    }
  } catch (const std::exception&) {
    give_up(*next);
    return true;
  }

  // One that yields already stays the choice among the busy ones, or none might ever drain.
  const auto worth = [&](const std::shared_ptr<Resident>& each) {
    return std::tuple(each->users > 0, each.get() != yielding_, each->keep_alive.count() < 0,
                      each->last_used);
  };
  Resident& least = **std::ranges::min_element(residents_.begin(), queued, {}, worth);
  if (least.users > 0) {
    choose_to_yield(&least);
    return false;
  }
  unload(least, lock);
  return true;
}

bool Residents::has_room_for(const LoadPlan& plan) const {
  const OnDemand& settings = catalog_.settings();
  const int most = settings.options.models_max;
  if (most > 0 && std::ranges::count_if(residents_, &Resident::is_loaded) >= most) return false;
  return plan.bytes + settings.engine.fit_margin_bytes <=
         settings.engine.runtime->implementation()->memory().available_bytes();
}

void Residents::load(Resident& resident, Lock& lock) {
  resident.stage = Resident::Stage::loading;
  {
    const Unlocked unlocked(lock);
    notify(LogLevel::info, "loading {}", resident.files.name);
    const hub::OfflineScope offline;
    // It goes on if its users leave. A client whose timeout is shorter than the load would
    // otherwise never get the model.
    const auto goes_on = [this](const Progress&) {
      const std::lock_guard guard(mutex_);
      return !stopping_;
    };
    std::visit([&](auto& options) { options.on_progress = goes_on; }, resident.plan->options);
    if (const auto* options = std::get_if<EngineOptions>(&resident.plan->options)) {
      resident.served.emplace(served_model(resident.engine.emplace(*options)));
    } else {
      resident.embedder.emplace(std::get<EmbedderOptions>(resident.plan->options));
      resident.served.emplace(served_model(*resident.embedder, resident.task));
    }
    ServedModel& served = *resident.served;
    served.aliases = resident.files.aliases;
    served.name = resident.files.served_name();
  }
  resident.stage = Resident::Stage::loaded;
  resident.last_used = Clock::now();
  failures_.erase(resident.files.digest);
  ++loads_;
  changed_.notify_all();
}

void Residents::unload(Resident& resident, Lock& lock) {
  const auto place =
      std::ranges::find_if(residents_, [&](const auto& each) { return each.get() == &resident; });
  const std::shared_ptr<Resident> kept = std::move(*place);
  residents_.erase(place);
  if (yielding_ == &resident) yielding_ = nullptr;
  changed_.notify_all();
  if (!resident.is_loaded()) return;

  ++unloads_;
  try_optional("cannot keep the figures of an unloaded model", [&] {
    if (resident.engine) add_counters(resident.engine->status(), past_work_[resident.files.name]);
  });
  const Unlocked unlocked(lock);
  // An engine writes its unsaved prefixes to the cache folder as it ends.
  resident.engine.reset();
  resident.embedder.reset();
  return_free_memory();
  try_optional("cannot log", [&] { notify(LogLevel::info, "unloaded {}", resident.files.name); });
}

/// Tells a model's users of the exception that is being handled.
void Residents::give_up(Resident& resident) noexcept {
  resident.stage = Resident::Stage::failed;
  resident.failure_status = bare_failure().status;
  try_optional("cannot say why a load failed", [&] {
    const Failure failure = protocol::current_failure();
    resident.failure = failure.what();
    resident.failure_status = failure.status;
    // A model that cannot embed, or has no such quantisation, may be sound for all that.
    if (resident.task == Task::generate && resident.source.load_quant.empty() &&
        !resident.is_retired) {
      failures_[resident.files.digest] = resident.failure;
    }
  });
  residents_.remove_if([&](const auto& each) { return each.get() == &resident; });
  changed_.notify_all();
}

}  // namespace lockstep::server
