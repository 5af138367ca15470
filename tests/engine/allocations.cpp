#include "engine/allocations.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace {

thread_local std::size_t allocation_count = 0;
thread_local std::size_t allocated_bytes = 0;

// The state of the FailingAllocation.
std::atomic<bool> failure_is_armed = false;
std::atomic<bool> failure_is_for_others = false;
std::atomic<bool> failure_lasts = false;
std::atomic<std::ptrdiff_t> allocations_until_failure = 0;  // negative once it has struck
thread_local bool is_arming_thread = false;

[[maybe_unused]] bool allocation_must_fail() {
  if (!failure_is_armed) return false;
  if (failure_lasts && allocations_until_failure < 0) return true;
  return is_arming_thread != failure_is_for_others && allocations_until_failure-- == 0;
}

void note_allocation(std::size_t size) {
  ++allocation_count;
  allocated_bytes += size;
}

}  // namespace

#ifdef LOCKSTEP_SANITIZED

// A sanitizer has its own operator new, and calls this.
extern "C" void __sanitizer_malloc_hook(const volatile void*, std::size_t size) {
  note_allocation(size);
}

bool lockstep::testing::FailingAllocation::is_possible() { return false; }

#else

bool lockstep::testing::FailingAllocation::is_possible() { return true; }

void* operator new(std::size_t size) {
  note_allocation(size);
  void* memory = allocation_must_fail() ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

#endif

namespace lockstep::testing {

std::size_t count_allocations(const std::function<void()>& action) {
  const std::size_t before = allocation_count;
  action();
  return allocation_count - before;
}

std::size_t count_allocated_bytes(const std::function<void()>& action) {
  const std::size_t before = allocated_bytes;
  action();
  return allocated_bytes - before;
}

FailingAllocation::FailingAllocation(Thread thread, std::size_t index, bool lasts) {
  is_arming_thread = true;
  failure_is_for_others = thread == Thread::others;
  failure_lasts = lasts;
  allocations_until_failure = static_cast<std::ptrdiff_t>(index);
  failure_is_armed = true;
}

FailingAllocation::~FailingAllocation() { failure_is_armed = false; }

bool FailingAllocation::has_struck() { return allocations_until_failure < 0; }

}  // namespace lockstep::testing
