#include "server/routes/response_store.h"

#include "base/error.h"

namespace lockstep::server {

bool ResponseStore::add(std::string id, Items items, LazyText response) {
  items.input.shrink_to_fit();
  items.output.shrink_to_fit();
  std::size_t bytes = sizeof(Entry) + id.size() + items.input.size() + items.output.size();
  auto blocks = std::make_shared<std::vector<std::string>>();
  while (!response.empty() && bytes <= max_bytes_) {
    const std::size_t size = blocks->emplace_back(response.peek(LazyText::kBlockBytes)).size();
    response.drop(size);
    bytes += size;
  }
  if (bytes > max_bytes_) return false;

  const std::lock_guard lock(mutex_);
  if (const auto same = by_id_.find(id); same != by_id_.end()) remove(same->second);
  while (bytes_ + bytes > max_bytes_) remove(entries_.begin());
  const auto added =
      entries_.insert(entries_.end(), {std::move(id), std::move(items), std::move(blocks), bytes});
  bytes_ += bytes;
  by_id_.emplace(added->id, added);
  return true;
}

ResponseStore::Items ResponseStore::items(std::string_view id) const {
  const std::lock_guard lock(mutex_);
  return locate(id)->items;
}

LazyText ResponseStore::response(std::string_view id) const {
  const std::lock_guard lock(mutex_);
  const auto& blocks = locate(id)->response;
  return {blocks->size(), [blocks](std::size_t index) { return (*blocks)[index]; }};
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
  bytes_ -= entry->bytes;
  by_id_.erase(entry->id);
  entries_.erase(entry);
}

}  // namespace lockstep::server
