#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/lazy_text.h"

namespace lockstep::server {

/// The latest results of /v1/responses, in memory, for later requests to go on from. Any threads
/// may share one.
class ResponseStore {
 public:
  /// What a later request can go on from, as two JSON lists of items.
  struct Items {
    std::string input;   // all that came before the output
    std::string output;  // without probabilities, which would be slow and large to parse
  };

  explicit ResponseStore(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  /// Makes room by forgetting the oldest. Returns false for a response larger than the store.
  bool add(std::string id, Items items, LazyText response);

  // An id that is not there is a not_found error.

  Items items(std::string_view id) const;
  /// The JSON object.
  LazyText response(std::string_view id) const;
  void erase(std::string_view id);

 private:
  struct Entry {
    std::string id;
    Items items;
    /// The text in blocks, which a client may still be reading when the entry is removed.
    std::shared_ptr<const std::vector<std::string>> response;
    std::size_t bytes = 0;
  };
  using Entries = std::list<Entry>;

  Entries::iterator locate(std::string_view id) const;
  void remove(Entries::iterator entry);

  std::size_t max_bytes_;
  mutable std::mutex mutex_;
  Entries entries_;  // the oldest first
  std::unordered_map<std::string_view, Entries::iterator> by_id_;
  std::size_t bytes_ = 0;
};

}  // namespace lockstep::server
