// Lists a folder on Unix systems.

#include "os/folder_reader.h"

#include <dirent.h>

#include <cerrno>
#include <string_view>

#include "os/file.h"

namespace lockstep {

struct FolderReader::Stream {
  struct Close {
    void operator()(DIR* stream) const { closedir(stream); }
  };

  std::filesystem::path folder;
  std::unique_ptr<DIR, Close> entries;  // null if the folder is unusable
};

FolderReader::FolderReader(const std::filesystem::path& folder, IfUnusable if_unusable)
    : stream_(std::make_unique<Stream>()) {
  stream_->folder = folder;
  stream_->entries.reset(opendir(folder.c_str()));
  if (stream_->entries) return;
  // EPERM is how macOS guards the folders that its privacy settings cover.
  const bool is_unusable =
      errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == EPERM || errno == ELOOP;
  if (!is_unusable || if_unusable == IfUnusable::fail) fail_with_errno("list", folder);
}

FolderReader::~FolderReader() = default;

std::optional<std::string> FolderReader::next() {
  while (stream_->entries) {
    errno = 0;
    const dirent* entry = readdir(stream_->entries.get());
    if (entry == nullptr && errno != 0) fail_with_errno("list", stream_->folder);
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") return std::string(name);
  }
  return std::nullopt;
}

}  // namespace lockstep
