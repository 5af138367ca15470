#pragma once

#include <list>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace lockstep::server {

/// The latest results of /v1/responses, in memory, for later requests to go on from. Any threads
/// may share one.
class ResponseStore {
 public:
  struct Entry {
    std::string id;
    std::string input;     // a JSON list of all the items before the output
    std::string response;  // the JSON object
  };

  explicit ResponseStore(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  /// Makes room by forgetting the oldest. Returns false for an entry that is larger than the store.
  bool add(Entry entry);

  // An id that is not there is a not_found error.

  Entry find(std::string_view id) const;
  void erase(std::string_view id);

 private:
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
