// Makes chosen calls to the C library fail, by defining those functions in its place.
#pragma once

#include <cstdint>

namespace lockstep::testing {

enum class Resource {
  memory,   ///< malloc() and its relatives, and mmap().
  files,    ///< Opening, examining, listing, reading, writing, syncing and renaming.
  threads,  ///< pthread_create().
};

/// Whose calls are counted. Apart, each side makes its calls in much the same order on every run,
/// however the threads are scheduled.
enum class Side { caller, other_threads };

struct Fault {
  static constexpr std::uint64_t kNever = UINT64_MAX;

  Resource resource = Resource::memory;
  Side side = Side::caller;
  std::uint64_t index = kNever;  ///< Of the call that fails, among that side's.
  bool lasts = false;            ///< Every later call fails too, on every thread.
};

/// Starts counting from 0, with this thread as the caller.
void arm(const Fault& fault);
void disarm();

/// How many calls have been counted since arm(). The fault has struck if this exceeds its index.
std::uint64_t counted_calls();

/// Functions that the injector calls, if they are set. They must not allocate.
struct InjectorHooks {
  /// Just before the chosen call fails.
  void (*on_strike)() = nullptr;
  /// Before open(). Returning false refuses the call as one that the file system does not support.
  bool (*on_open)(const char* path, int flags) = nullptr;
  void (*on_thread_start)() = nullptr;
};

InjectorHooks& injector_hooks();

}  // namespace lockstep::testing
