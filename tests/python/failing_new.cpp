// Preloaded into the server by test_server_memory.py, to make chosen allocations fail.
//
// The file that FAILING_NEW names holds two 64-bit counts, which the test changes as the server
// runs: how many allocations succeed, and how many fail after those.

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {

struct Counts {
  std::atomic<std::int64_t> successes;
  std::atomic<std::int64_t> failures;
};

Counts& counts() {
  static void* const shared = mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED,
                                   open(std::getenv("FAILING_NEW"), O_RDWR), 0);
  return *static_cast<Counts*>(shared);
}

}  // namespace

void* operator new(std::size_t bytes) {
  if (counts().successes-- <= 0 && counts().failures-- > 0) throw std::bad_alloc();
  void* memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
