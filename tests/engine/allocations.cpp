#include "engine/allocations.h"

#include <cstdlib>
#include <new>

namespace {

thread_local std::size_t allocation_count = 0;
thread_local std::size_t allocated_bytes = 0;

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

#else

void* operator new(std::size_t size) {
  note_allocation(size);
  void* memory = std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

#endif

std::size_t lockstep::testing::count_allocations(const std::function<void()>& action) {
  const std::size_t before = allocation_count;
  action();
  return allocation_count - before;
}

std::size_t lockstep::testing::count_allocated_bytes(const std::function<void()>& action) {
  const std::size_t before = allocated_bytes;
  action();
  return allocated_bytes - before;
}
