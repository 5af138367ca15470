// The threads and the memory that loaded models share. lockstep::Runtime is their public face.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "lockstep/info.h"
#include "os/thread_pool.h"

namespace lockstep::runners {

/// Keeps account of the memory that several models have planned for. Any thread may call it.
///
/// The system counts a model's weights as used, but not the context that it has yet to fill. So the
/// budget holds that back from later models. What is left after all the plans is the spare, and any
/// model's state may grow into the part of it that the others are not using.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
  struct Account;

 public:
  enum class Context {
    taken_as_used,
    taken_at_once,
    dropped_after_each_call,  ///< As an embedder's is, so none of it is held back from others.
  };

  /// One model's part of the budget, until it is destroyed.
  class Reservation {
   public:
    Reservation() = default;
    ~Reservation();
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;

    /// Notes what the model's state takes now, and returns the most that it may take.
    std::size_t state_limit(std::size_t used_bytes);
    /// Notes how much of its weights' memory the model has given back and will take again. The
    /// system calls that available, so the budget keeps it from later models.
    void set_released(std::size_t bytes);

   private:
    friend MemoryBudget;
    std::shared_ptr<MemoryBudget> budget_;
    Account* account_ = nullptr;
  };

  /// With a limit of 0, only the machine limits it.
  explicit MemoryBudget(std::uint64_t limit_bytes) : limit_(limit_bytes) {}

  /// Makes this a budget for planning alone, in which the machine always has this much available.
  /// Call it before any other thread has the budget.
  void suppose_available(std::uint64_t bytes) { supposed_ = bytes; }

  /// What a new model may plan for.
  std::uint64_t available_bytes() const;
  /// What its weights may take. Unlike the above, it includes the others' empty contexts.
  std::uint64_t untaken_bytes() const;
  std::uint64_t reserved_bytes() const;

  /// Refuses a plan whose load cannot fit, since the system would end the process instead. If only
  /// a context that is taken as it fills might not fit, it warns.
  std::shared_ptr<Reservation> reserve(const MemoryPlan& plan, Context context);

 private:
  struct Account {
    std::int64_t total = 0;   // of the plan, on the host
    std::int64_t margin = 0;  // that its state leaves of the spare
    std::int64_t compute = 0;
    std::int64_t context = 0;  // on the devices too
    bool context_is_taken = false;
    std::int64_t used = 0;      // by its state
    std::int64_t released = 0;  // of its weights, for a time

    /// Planned for, and not yet taken from the system. The working memory may be untouched.
    std::int64_t promised() const;
    /// Taken from the spare.
    std::int64_t excess() const;
  };

  /// It is below 0 if the plans do not all fit.
  std::int64_t room(bool after_promises) const;

  const std::uint64_t limit_;
  std::optional<std::uint64_t> supposed_;
  mutable std::mutex mutex_;
  std::list<Account> accounts_;
  std::int64_t spare_ = 0;  // as of the last load; below 0 if the plans do not all fit
};

class Resources {
 public:
  Resources(int threads, std::shared_ptr<MemoryBudget> memory);

  int threads() const { return threads_; }
  MemoryBudget& memory() const { return *memory_; }
  /// The pool exists only while a model holds it, so planning a load starts no thread.
  std::shared_ptr<ThreadPool> pool();

 private:
  const int threads_;
  const std::shared_ptr<MemoryBudget> memory_;
  std::mutex mutex_;
  std::weak_ptr<ThreadPool> pool_;
};

/// Those of the options' runtime, or else the defaults that lockstep::Runtime describes.
std::shared_ptr<Resources> resources_for(const EngineOptions& options);

/// For planning as if the machine had this much available, and nothing else were loaded.
std::shared_ptr<Runtime> supposed_runtime(std::uint64_t bytes, int threads);

}  // namespace lockstep::runners
