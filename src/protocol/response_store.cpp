#include "protocol/response_store.h"

#include "base/error.h"

namespace lockstep::protocol {

bool ResponseStore::add(std::string id, Items items, LazyText response) {
  items.input.shrink_to_fit();
  items.output.shrink_to_fit();
  std::size_t bytes = sizeof(Entry) + id.size() + items.input.size() + items.output.size();
  auto blocks = std::make_shared<std::vector<std::string>>();
  while (!response.empty() && bytes <= entries_.max_bytes()) {
    const std::size_t size = blocks->emplace_back(response.peek(LazyText::kBlockBytes)).size();
    response.drop(size);
    bytes += size;
  }
  if (bytes > entries_.max_bytes()) return false;

  const std::lock_guard lock(mutex_);
  entries_.add(std::move(id), {std::move(items), std::move(blocks)}, bytes);
  return true;
}

ResponseStore::Items ResponseStore::items(std::string_view id) const {
  const std::lock_guard lock(mutex_);
  return locate(id).items;
}

LazyText ResponseStore::response(std::string_view id) const {
  const std::lock_guard lock(mutex_);
  const auto& blocks = locate(id).response;
  return {blocks->size(), [blocks](std::size_t index) { return (*blocks)[index]; }};
}

void ResponseStore::erase(std::string_view id) {
  const std::lock_guard lock(mutex_);
  locate(id);
  entries_.erase(id);
}

const ResponseStore::Entry& ResponseStore::locate(std::string_view id) const {
  const Entry* found = entries_.find(id);
  if (found == nullptr) {
    fail(ErrorKind::not_found,
         "there is no response '{:.100}'; the server keeps only the latest {} MiB, in memory", id,
         entries_.max_bytes() >> 20);
  }
  return *found;
}

}  // namespace lockstep::protocol
