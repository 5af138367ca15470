// The results of /v1/responses that later requests can go on from.

#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/lazy_text.h"
#include "base/lru_cache.h"

namespace lockstep::protocol {

/// Keeps the latest ones in memory. Any threads may share one.
class ResponseStore {
 public:
  /// What a later request can go on from, as two JSON lists of items.
  struct Items {
    std::string input;   // all that came before the output
    std::string output;  // without probabilities, which would be slow and large to parse
  };

  explicit ResponseStore(std::size_t max_bytes) : entries_(max_bytes) {}

  /// Makes room by forgetting the least recently used. Returns false for a response larger than the
  /// store.
  bool add(std::string id, Items items, LazyText response);

  // An id that is not there is a not_found error.

  Items items(std::string_view id) const;
  /// The JSON object.
  LazyText response(std::string_view id) const;
  void erase(std::string_view id);

 private:
  struct Entry {
    Items items;
    /// The text in blocks, which a client may still be reading when the entry is removed.
    std::shared_ptr<const std::vector<std::string>> response;
  };

  const Entry& locate(std::string_view id) const;

  mutable std::mutex mutex_;
  mutable LruCache<std::string, Entry> entries_;
};

}  // namespace lockstep::protocol
