#pragma once

#include <cstddef>
#include <functional>

namespace lockstep::testing {

/// How many times this thread takes memory from the heap during `action`.
std::size_t count_allocations(const std::function<void()>& action);
/// How many bytes it takes, whether or not it gives them back.
std::size_t count_allocated_bytes(const std::function<void()>& action);

/// While one of these lives, an allocation fails. Only one may live at a time.
class FailingAllocation {
 public:
  enum class Thread { this_one, others };

  /// False under a sanitizer, whose operator new stays in place.
  static bool is_possible();

  /// Lets the first `index` allocations of `thread` pass and fails the next. If the failure
  /// `lasts`, every later allocation of any thread fails too.
  FailingAllocation(Thread thread, std::size_t index, bool lasts);
  ~FailingAllocation();
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;

  /// Whether the newest one's allocation has been reached.
  static bool has_struck();
};

}  // namespace lockstep::testing
