#pragma once

#include <cstdint>
#include <memory>

namespace lockstep {

namespace runners {
class Resources;
}

struct RuntimeOptions {
  int threads = 0;  ///< 0 is every core that the process may use.
  /// The most that its models may plan for together, on the host. With 0 they share the machine's
  /// available memory with all the other models of the process.
  std::uint64_t memory_bytes = 0;
};

/// One pool of threads and one memory budget, for any number of engines and embedders. They take
/// turns on the pool, one forward pass at a time. A model that loads later fits its context to what
/// the earlier ones have left, and all draw on the same spare memory for their caches.
///
/// Most programs need none. All models share one budget by default, and those that use every core
/// also share one pool. A model with fewer `threads` gets a pool of its own, and so runs beside the
/// others. To share a smaller pool or budget, give each model the same Runtime in its options.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});

  int threads() const;
  /// What the models that draw on its budget have planned for, with their contexts full.
  std::uint64_t reserved_bytes() const;

  /// For the library's own use.
  const std::shared_ptr<runners::Resources>& implementation() const { return resources_; }

 private:
  std::shared_ptr<runners::Resources> resources_;
};

}  // namespace lockstep
