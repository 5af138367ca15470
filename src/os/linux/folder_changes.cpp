// Follows a folder with inotify.

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

#include "os/folder_reader.h"

namespace lockstep {

struct FolderChanges::Watch {
  std::filesystem::path folder;
  int events = -1;
  int number = -1;
};

FolderChanges::FolderChanges(const std::filesystem::path& folder)
    : watch_(std::make_unique<Watch>()) {
  watch_->folder = folder;
  watch_->events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
}

FolderChanges::~FolderChanges() { close(watch_->events); }

bool FolderChanges::read(std::vector<std::string>& changed) {
  auto& [folder, events, number] = *watch_;
  bool is_whole = true;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = ::read(events, buffer.data(), buffer.size())) > 0;) {
    // Each event is followed by its name, which zeros pad to `len` bytes.
    for (const char* next = buffer.data(); next < buffer.data() + size;) {
      inotify_event event{};
      std::memcpy(&event, next, sizeof(event));
      if (event.len > 0) changed.emplace_back(next + sizeof(event));
      next += sizeof(event) + event.len;
      if ((event.mask & IN_Q_OVERFLOW) != 0) is_whole = false;
      // The folder was renamed or removed. Another may take its name.
      if ((event.mask & (IN_MOVE_SELF | IN_IGNORED)) != 0 && event.wd == number) {
        inotify_rm_watch(events, std::exchange(number, -1));
      }
    }
  }
  if (number >= 0) return is_whole;
  constexpr auto kEvents = IN_CREATE | IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_MOVE_SELF;
  number = inotify_add_watch(events, folder.c_str(), kEvents);
  return is_whole && number < 0;
}

}  // namespace lockstep
