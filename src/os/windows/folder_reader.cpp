// Lists and follows a folder on Windows.

#include "os/folder_reader.h"

#include <array>
#include <cstddef>
#include <utility>

#include "os/windows/win32.h"

namespace lockstep {

struct FolderReader::Stream {
  struct Close {
    void operator()(HANDLE handle) const { FindClose(handle); }
  };

  std::filesystem::path folder;
  std::unique_ptr<void, Close> search;  // null after the last entry
  WIN32_FIND_DATAW entry{};             // the next one
};

FolderReader::FolderReader(const std::filesystem::path& folder, IfUnusable if_unusable)
    : stream_(std::make_unique<Stream>()) {
  stream_->folder = folder;
  // Joined to an empty path, the pattern would list the current folder.
  const std::filesystem::path pattern = folder.empty() ? folder : folder / "*";
  HANDLE search = FindFirstFileExW(pattern.c_str(), FindExInfoBasic, &stream_->entry,
                                   FindExSearchNameMatch, nullptr, 0);
  if (search != INVALID_HANDLE_VALUE) {
    stream_->search.reset(search);
    return;
  }
  const DWORD code = GetLastError();
  if (code == ERROR_FILE_NOT_FOUND && if_unusable == IfUnusable::list_nothing) return;
  const bool is_unusable = code == ERROR_PATH_NOT_FOUND || code == ERROR_DIRECTORY ||
                           code == ERROR_ACCESS_DENIED || code == ERROR_INVALID_NAME ||
                           code == ERROR_CANT_RESOLVE_FILENAME;
  if (!is_unusable || if_unusable == IfUnusable::fail) fail_with_last_error("list", folder);
}

FolderReader::~FolderReader() = default;

std::optional<std::string> FolderReader::next() {
  while (stream_->search) {
    std::string name = narrow(stream_->entry.cFileName);
    if (!FindNextFileW(stream_->search.get(), &stream_->entry)) {
      if (GetLastError() != ERROR_NO_MORE_FILES) fail_with_last_error("list", stream_->folder);
      stream_->search.reset();
    }
    if (name != "." && name != "..") return name;
  }
  return std::nullopt;
}

// While a folder is open, one request for its changes is always under way.
struct FolderChanges::Watch {
  bool open() {
    HANDLE opened =
        CreateFileW(folder.c_str(), FILE_LIST_DIRECTORY, kShareAll, nullptr, OPEN_EXISTING,
                    FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OVERLAPPED, nullptr);
    if (opened == INVALID_HANDLE_VALUE) return false;
    handle.reset(opened);
    return ask();
  }

  bool ask() {
    request = {};
    constexpr DWORD kChanges = FILE_NOTIFY_CHANGE_FILE_NAME | FILE_NOTIFY_CHANGE_LAST_WRITE;
    if (!ReadDirectoryChangesW(handle.get(), answer.data(), answer.size(), /*bWatchSubtree=*/FALSE,
                               kChanges, nullptr, &request, nullptr)) {
      handle.reset();
    }
    return handle != nullptr;
  }

  void add_names(std::vector<std::string>& changed) const {
    for (const std::byte* next = answer.data();;) {
      const auto* change = reinterpret_cast<const FILE_NOTIFY_INFORMATION*>(next);
      changed.push_back(narrow({change->FileName, change->FileNameLength / sizeof(wchar_t)}));
      if (change->NextEntryOffset == 0) return;
      next += change->NextEntryOffset;
    }
  }

  std::filesystem::path folder;
  Handle handle;
  OVERLAPPED request{};
  alignas(DWORD) std::array<std::byte, 64 << 10> answer{};  // A network drive allows no more.
};

FolderChanges::FolderChanges(const std::filesystem::path& folder)
    : watch_(std::make_unique<Watch>()) {
  watch_->folder = folder;
}

// The system may write to the answer until the request has ended.
FolderChanges::~FolderChanges() {
  if (!watch_->handle) return;
  DWORD size = 0;
  CancelIoEx(watch_->handle.get(), &watch_->request);
  GetOverlappedResult(watch_->handle.get(), &watch_->request, &size, /*bWait=*/TRUE);
}

bool FolderChanges::read(std::vector<std::string>& changed) {
  Watch& watch = *watch_;
  while (watch.handle) {
    DWORD size = 0;
    if (!GetOverlappedResult(watch.handle.get(), &watch.request, &size, /*bWait=*/FALSE) &&
        GetLastError() == ERROR_IO_INCOMPLETE) {
      return true;
    }
    // There is no answer if the thread that asked has ended, if the folder was removed, or if the
    // changes did not fit.
    if (size == 0) {
      watch.handle.reset();
      watch.open();
      return false;
    }
    watch.add_names(changed);
    if (!watch.ask()) return false;
  }
  return !watch.open();
}

}  // namespace lockstep
