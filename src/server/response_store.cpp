#include "server/response_store.h"

#include "base/error.h"

namespace lockstep::server {
namespace {

std::size_t bytes_of(const ResponseStore::Entry& entry) {
  return sizeof entry + entry.id.capacity() + entry.input.capacity() + entry.response.capacity();
}

}  // namespace

bool ResponseStore::add(Entry entry) {
  entry.input.shrink_to_fit();
  entry.response.shrink_to_fit();
  const std::size_t bytes = bytes_of(entry);
  if (bytes > max_bytes_) return false;
  const std::lock_guard lock(mutex_);
  if (const auto same = by_id_.find(entry.id); same != by_id_.end()) remove(same->second);
  while (bytes_ + bytes > max_bytes_) remove(entries_.begin());
  const auto added = entries_.insert(entries_.end(), std::move(entry));
  bytes_ += bytes;
  by_id_.emplace(added->id, added);
  return true;
}

ResponseStore::Entry ResponseStore::find(std::string_view id) const {
  const std::lock_guard lock(mutex_);
  return *locate(id);
}

void ResponseStore::erase(std::string_view id) {
  const std::lock_guard lock(mutex_);
  remove(locate(id));
}

ResponseStore::Entries::iterator ResponseStore::locate(std::string_view id) const {
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) {
    fail(ErrorKind::not_found,
         "there is no response '{:.100}'; the server keeps only the latest {} MiB, in memory", id,
         max_bytes_ >> 20);
  }
  return found->second;
}

void ResponseStore::remove(Entries::iterator entry) {
  bytes_ -= bytes_of(*entry);
  by_id_.erase(entry->id);
  entries_.erase(entry);
}

}  // namespace lockstep::server
