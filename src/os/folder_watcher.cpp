#include "os/folder_watcher.h"

#include <dirent.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>

#include "os/file.h"

namespace lockstep {

struct FolderWatcher::Listing {
  explicit Listing(const std::filesystem::path& folder) : stream(opendir(folder.c_str())) {
    if (stream == nullptr) fail_with_errno("list", folder);
  }
  ~Listing() { closedir(stream); }
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;

  DIR* stream;
};

FolderWatcher::FolderWatcher(std::filesystem::path folder)
    : folder_(std::move(folder)), events_fd_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

FolderWatcher::~FolderWatcher() { close(events_fd_); }

FolderWatcher::News FolderWatcher::poll() {
  News news;
  read_events(news.changed);
  if (watch_ < 0) {
    constexpr auto kEvents = IN_CREATE | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_MOVE_SELF;
    watch_ = inotify_add_watch(events_fd_, folder_.c_str(), kEvents);
    needs_fresh_start_ |= watch_ >= 0;
  }
  if (needs_fresh_start_) listing_.reset();
  list(needs_fresh_start_ ? SIZE_MAX : kListedNames, news.listed);
  news.is_fresh_start = std::exchange(needs_fresh_start_, false);
  return news;
}

void FolderWatcher::read_events(std::vector<std::string>& changed) {
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(events_fd_, buffer.data(), buffer.size())) > 0;) {
    // Each event is followed by its name, which zeros pad to `len` bytes.
    for (const char* next = buffer.data(); next < buffer.data() + size;) {
      inotify_event event{};
      std::memcpy(&event, next, sizeof(event));
      if (event.len > 0) changed.emplace_back(next + sizeof(event));
      next += sizeof(event) + event.len;
      if ((event.mask & IN_Q_OVERFLOW) != 0) needs_fresh_start_ = true;
      // The folder was renamed or removed. Another may take its name.
      if ((event.mask & (IN_MOVE_SELF | IN_IGNORED)) != 0 && event.wd == watch_) {
        inotify_rm_watch(events_fd_, std::exchange(watch_, -1));
      }
    }
  }
}

void FolderWatcher::list(std::size_t most, std::vector<std::string>& listed) {
  // If this throws, the next poll starts a new round.
  auto listing = listing_ ? std::move(listing_) : std::make_unique<Listing>(folder_);
  while (listed.size() < most) {
    errno = 0;
    const dirent* entry = readdir(listing->stream);
    if (entry == nullptr && errno != 0) fail_with_errno("list", folder_);
    if (entry == nullptr) return;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") listed.emplace_back(name);
  }
  listing_ = std::move(listing);
}

}  // namespace lockstep
