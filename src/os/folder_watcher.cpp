#include "os/folder_watcher.h"

#include <cstdint>
#include <utility>

namespace lockstep {

FolderWatcher::FolderWatcher(std::filesystem::path folder)
    : folder_(std::move(folder)), changes_(folder_) {}

FolderWatcher::News FolderWatcher::poll() {
  News news;
  // If reading the changes throws, some of them are lost.
  const bool needed_fresh_start = std::exchange(needs_fresh_start_, true);
  needs_fresh_start_ = !changes_.read(news.changed) || needed_fresh_start;
  if (needs_fresh_start_) listing_.reset();
  list(needs_fresh_start_ ? SIZE_MAX : kListedNames, news.listed);
  news.is_fresh_start = std::exchange(needs_fresh_start_, false);
  return news;
}

void FolderWatcher::list(std::size_t most, std::vector<std::string>& listed) {
  // If this throws, the next poll starts a new round.
  auto listing = listing_ ? std::move(listing_)
                          : std::make_unique<FolderReader>(folder_, FolderReader::IfUnusable::fail);
  while (listed.size() < most) {
    std::optional<std::string> name = listing->next();
    if (!name) return;
    listed.push_back(std::move(*name));
  }
  listing_ = std::move(listing);
}

}  // namespace lockstep
