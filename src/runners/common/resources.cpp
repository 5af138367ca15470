#include "runners/common/resources.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/typed_errors.h"
#include "os/machine.h"

namespace lockstep::runners {
namespace {

// Sizes are cut to this, so that their sums fit. A system without a limit reports far more.
std::int64_t as_signed(std::uint64_t bytes) {
  return static_cast<std::int64_t>(std::min(bytes, std::uint64_t{1} << 56));
}

/// What the models of a process share unless they are told otherwise.
struct ProcessDefaults {
  const std::shared_ptr<MemoryBudget> memory = std::make_shared<MemoryBudget>(0);
  const int process = process_id();
  std::mutex mutex;
  std::shared_ptr<Resources> all_cores;
};

// The child of a fork() gets its own, since it has none of its parent's threads and may have copied
// a lock that one of them held. They are never destroyed, because the host's exit handlers may
// still call the library.
ProcessDefaults& process_defaults() {
  static constinit std::atomic<ProcessDefaults*> current = nullptr;
  ProcessDefaults* known = current.load();
  if (known != nullptr && known->process == process_id()) return *known;
  auto made = std::make_unique<ProcessDefaults>();
  return current.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

std::string four_bit_remedy(const MemoryPlan& plan) {
  if (plan.largest_context_q4_0 <= plan.largest_context) return {};
  return fmt::format("; {} tokens fit, or {} with -ctk q4_0 -ctv q4_0", plan.largest_context,
                     plan.largest_context_q4_0);
}

}  // namespace

std::int64_t MemoryBudget::Account::promised() const {
  return compute + (context_is_taken ? 0 : std::max<std::int64_t>(context - used, 0));
}

std::int64_t MemoryBudget::Account::excess() const {
  return std::max<std::int64_t>(used - context, 0);
}

std::int64_t MemoryBudget::room(bool after_promises) const {
  std::int64_t machine = as_signed(supposed_ ? *supposed_ : available_memory());
  std::int64_t own = as_signed(limit_);
  for (const Account& account : accounts_) {
    own -= account.total + account.excess() - (after_promises ? 0 : account.promised());
    machine -= account.released + (after_promises ? account.promised() : 0);
  }
  return limit_ > 0 ? std::min(machine, own) : machine;
}

std::uint64_t MemoryBudget::available_bytes() const {
  const std::lock_guard lock(mutex_);
  return std::max<std::int64_t>(room(/*after_promises=*/true), 0);
}

std::uint64_t MemoryBudget::untaken_bytes() const {
  const std::lock_guard lock(mutex_);
  return std::max<std::int64_t>(room(/*after_promises=*/false), 0);
}

std::uint64_t MemoryBudget::reserved_bytes() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t bytes = 0;
  for (const Account& account : accounts_) bytes += account.total;
  return bytes;
}

std::shared_ptr<MemoryBudget::Reservation> MemoryBudget::reserve(const MemoryPlan& plan,
                                                                 Context context) {
  const bool at_once = context == Context::taken_at_once;
  std::shared_ptr<Reservation> reservation = std::make_shared<Reservation>();
  {
    const std::lock_guard lock(mutex_);
    // Other models' empty contexts shorten this one's, but are no reason to refuse its weights.
    const std::uint64_t free =
        std::max(as_signed(plan.available_bytes), room(/*after_promises=*/false));
    if (const std::uint64_t least = plan.model_bytes + plan.other_bytes; least > free) {
      fail(ErrorKind::out_of_memory,
           "the model needs {} MiB and {} MiB are available; a smaller {} needs less", least / kMiB,
           free / kMiB, least - plan.expert_cache_bytes < free ? "--expert-cache" : "quantisation");
    }
    if (const std::uint64_t taken = plan.total_bytes() - plan.compute_bytes;
        at_once && taken > free) {
      fail(ErrorKind::out_of_memory,
           "the model and a context of {} tokens need {} MiB, and {} MiB are available{}",
           plan.context_length, taken / kMiB, free / kMiB, four_bit_remedy(plan));
    }
    Account account{.total = as_signed(plan.total_bytes()),
                    .margin = as_signed(plan.margin_bytes),
                    .compute = as_signed(plan.compute_bytes),
                    .context = as_signed(plan.context_bytes),
                    .context_is_taken = at_once};
    if (context == Context::dropped_after_each_call) {
      account.total -= std::exchange(account.context, 0);
    }
    for (const DeviceMemory& device : plan.devices) {
      account.context += as_signed(device.context_bytes);
    }
    // What earlier plans overdraw must stay owed, or releasing one would make memory from nothing.
    const std::int64_t overdrawn = std::min<std::int64_t>(room(/*after_promises=*/true), 0);
    reservation->account_ = &accounts_.emplace_back(account);
    reservation->budget_ = shared_from_this();
    spare_ = as_signed(plan.available_bytes) + overdrawn - account.total;
    for (const Account& other : accounts_) spare_ += other.excess();
  }
  if (plan.total_bytes() > plan.available_bytes) {
    notify(LogLevel::warning,
           "a full context of {} tokens would bring memory to {} MiB, and {} MiB are available{}",
           plan.context_length, plan.total_bytes() / kMiB, plan.available_bytes / kMiB,
           four_bit_remedy(plan));
  }
  return reservation;
}

MemoryBudget::Reservation::~Reservation() {
  if (!budget_) return;
  const std::lock_guard lock(budget_->mutex_);
  budget_->spare_ += account_->total;
  budget_->accounts_.remove_if([&](const Account& account) { return &account == account_; });
}

std::size_t MemoryBudget::Reservation::state_limit(std::size_t used_bytes) {
  const std::lock_guard lock(budget_->mutex_);
  account_->used = as_signed(used_bytes);
  std::int64_t spare = budget_->spare_ - account_->margin;
  for (const Account& other : budget_->accounts_) spare -= &other != account_ ? other.excess() : 0;
  return account_->context + std::max<std::int64_t>(spare, 0);
}

void MemoryBudget::Reservation::set_released(std::size_t bytes) {
  const std::lock_guard lock(budget_->mutex_);
  account_->released = as_signed(bytes);
}

Resources::Resources(int threads, std::shared_ptr<MemoryBudget> memory)
    : threads_(threads != 0 ? threads : available_cores()), memory_(std::move(memory)) {
  if (threads < 0 || threads > ThreadPool::kMaxThreads) {
    fail(ErrorKind::invalid_argument, "threads is {}; expected 1 to {}, or 0 for every core",
         threads, ThreadPool::kMaxThreads);
  }
}

std::shared_ptr<ThreadPool> Resources::pool() {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<ThreadPool> pool = pool_.lock();
  if (!pool) pool_ = pool = std::make_shared<ThreadPool>(threads_);
  return pool;
}

std::shared_ptr<Resources> resources_for(const EngineOptions& options) {
  if (options.runtime) {
    if (options.threads != 0 && options.threads != options.runtime->threads()) {
      fail(ErrorKind::invalid_argument, "threads is {}, and the runtime has {}; leave it 0",
           options.threads, options.runtime->threads());
    }
    return options.runtime->implementation();
  }
  ProcessDefaults& defaults = process_defaults();
  const int cores = available_cores();
  if (options.threads != 0 && options.threads != cores) {
    return std::make_shared<Resources>(options.threads, defaults.memory);
  }
  const std::lock_guard lock(defaults.mutex);
  if (!defaults.all_cores || defaults.all_cores->threads() != cores) {
    defaults.all_cores = std::make_shared<Resources>(cores, defaults.memory);
  }
  return defaults.all_cores;
}

std::shared_ptr<Runtime> supposed_runtime(std::uint64_t bytes, int threads) {
  bytes = std::max<std::uint64_t>(bytes, 1);
  auto runtime = std::make_shared<Runtime>(RuntimeOptions{threads, bytes});
  runtime->implementation()->memory().suppose_available(bytes);
  return runtime;
}

}  // namespace lockstep::runners

namespace lockstep {

Runtime::Runtime(const RuntimeOptions& options)
    : resources_(entry_point([&] {
        return std::make_shared<runners::Resources>(
            options.threads, options.memory_bytes > 0
                                 ? std::make_shared<runners::MemoryBudget>(options.memory_bytes)
                                 : runners::process_defaults().memory);
      })) {}

int Runtime::threads() const { return resources_->threads(); }

std::uint64_t Runtime::reserved_bytes() const { return resources_->memory().reserved_bytes(); }

}  // namespace lockstep
