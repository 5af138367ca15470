// Makes the parameters of tools fit for a grammar. The caller of a tool seldom wrote its schema, so
// a tool that is not strict is always served: a careless schema is repaired (repair.h), and what
// cannot be enforced is left unchecked (loosen.h), each with a warning. A strict tool is enforced
// or refused.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/lru_cache.h"

namespace lockstep::grammar {

struct ToolSource {
  std::string_view name;
  std::string_view parameters;  ///< JSON text, or empty if there are none.
  bool strict = false;
};

/// Both texts equal the source's if nothing is wrong with it. Otherwise they describe an object.
struct ToolSchema {
  std::string shown;     ///< For the prompt: repaired, but not loosened.
  std::string enforced;  ///< For the grammar, in which it compiles and can be satisfied.
  std::vector<std::string> warnings;  ///< Each names the tool and a keyword.
};

/// Any threads may use it at once. It caches its results, which never depend on the cache.
class ToolSchemas {
 public:
  /// One result for each tool. Together they stay within the limits of one grammar. Parameters that
  /// are not JSON are an Error, as is a strict tool that cannot be enforced or called. A `tenant`
  /// finds only its own results in the cache, so the time taken says nothing of another's tools.
  std::vector<ToolSchema> fit(std::span<const ToolSource> tools,
                              std::string_view tenant = {}) const;

  /// Empties the cache, and returns its bytes.
  std::size_t release_memory() const {
    const std::scoped_lock lock(mutex_);
    return cache_.clear();
  }

 private:
  struct Fitted;

  static constexpr std::size_t kCacheBytes = std::size_t{16} << 20;

  std::shared_ptr<const Fitted> fitted(const ToolSource& tool, std::uint64_t max_load,
                                       std::string_view tenant) const;

  mutable std::mutex mutex_;
  mutable LruCache<std::string, std::shared_ptr<const Fitted>> cache_{kCacheBytes};
};

}  // namespace lockstep::grammar
