// Lists and follows a folder on Windows.

#include "os/folder_reader.h"

#include <array>
#include <cstddef>
#include <utility>

#include "os/windows/win32.h"

namespace lockstep {

namespace {

// Others may still rename or remove it, which a search with FindFirstFile() need not allow.
Handle open_for_listing(const std::filesystem::path& folder, DWORD flags) {
  HANDLE opened = CreateFileW(folder.c_str(), FILE_LIST_DIRECTORY | FILE_READ_ATTRIBUTES, kShareAll,
                              nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | flags, nullptr);
  return Handle(opened == INVALID_HANDLE_VALUE ? nullptr : opened);
}

}  // namespace

struct FolderReader::Stream {
  // Reads the next entries. False after the last.
  bool fill() {
    if (GetFileInformationByHandleEx(handle.get(), kind, entries.data(), entries.size())) {
      next = entries.data();
      return true;
    }
    // The second is the answer for an empty root folder, which has no "." and "..".
    const DWORD code = GetLastError();
    if (code == ERROR_NO_MORE_FILES || code == ERROR_FILE_NOT_FOUND) {
      handle.reset();
      return false;
    }
    if (kind == FileFullDirectoryInfo) fail_with_last_error("list", folder);
    kind = FileFullDirectoryInfo;
    return fill();
  }

  // Gives the name at `next`, and moves on.
  template <class Entry>
  std::string take_name() {
    const auto* entry = reinterpret_cast<const Entry*>(next);
    std::string name = narrow({entry->FileName, entry->FileNameLength / sizeof(wchar_t)});
    next = entry->NextEntryOffset == 0 ? nullptr : next + entry->NextEntryOffset;
    return name;
  }

  std::filesystem::path folder;
  Handle handle;                    // null after the last entry
  const std::byte* next = nullptr;  // null when all of `entries` has been given
  // Some network and virtual drives refuse this kind of entry, and fill() then takes a plainer one.
  FILE_INFO_BY_HANDLE_CLASS kind = FileIdBothDirectoryInfo;
  alignas(LONGLONG) std::array<std::byte, 16 << 10> entries;
};

FolderReader::FolderReader(const std::filesystem::path& folder, IfUnusable if_unusable)
    : stream_(std::make_unique<Stream>()) {
  stream_->folder = folder;
  Handle handle = open_for_listing(folder, 0);
  FILE_STANDARD_INFO facts{};
  if (handle) GetFileInformationByHandleEx(handle.get(), FileStandardInfo, &facts, sizeof facts);
  if (facts.Directory) {
    stream_->handle = std::move(handle);
    return;
  }
  if (handle) SetLastError(ERROR_DIRECTORY);
  const DWORD code = GetLastError();
  const bool is_unusable = code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND ||
                           code == ERROR_DIRECTORY || code == ERROR_ACCESS_DENIED ||
                           code == ERROR_INVALID_NAME || code == ERROR_CANT_RESOLVE_FILENAME ||
                           code == ERROR_CANT_ACCESS_FILE || code == ERROR_SHARING_VIOLATION ||
                           code == ERROR_DELETE_PENDING;
  if (!is_unusable || if_unusable == IfUnusable::fail) fail_with_last_error("list", folder);
}

FolderReader::~FolderReader() = default;

std::optional<std::string> FolderReader::next() {
  Stream& stream = *stream_;
  while (stream.handle && (stream.next != nullptr || stream.fill())) {
    std::string name = stream.kind == FileFullDirectoryInfo
                           ? stream.take_name<FILE_FULL_DIR_INFO>()
                           : stream.take_name<FILE_ID_BOTH_DIR_INFO>();
    if (name != "." && name != "..") return name;
  }
  return std::nullopt;
}

// While a folder is open, one request for its changes is always under way.
struct FolderChanges::Watch {
  bool open() {
    close();
    handle = open_for_listing(folder, FILE_FLAG_OVERLAPPED);
    return handle && ask();
  }

  // The system may write to the answer until the request has ended.
  void close() {
    if (!handle) return;
    DWORD size = 0;
    CancelIoEx(handle.get(), &request);
    GetOverlappedResult(handle.get(), &request, &size, /*bWait=*/TRUE);
    handle.reset();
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

FolderChanges::~FolderChanges() { watch_->close(); }

bool FolderChanges::read(std::vector<std::string>& changed) {
  Watch& watch = *watch_;
  // A handle follows its folder to a new name, and another folder may take the old one.
  if (watch.handle && !leads_to(watch.folder, watch.handle.get())) watch.close();
  while (watch.handle) {
    DWORD size = 0;
    if (!GetOverlappedResult(watch.handle.get(), &watch.request, &size, /*bWait=*/FALSE) &&
        GetLastError() == ERROR_IO_INCOMPLETE) {
      return true;
    }
    // There is no answer if the thread that asked has ended, if the folder was removed, or if the
    // changes did not fit.
    if (size == 0) {
      watch.open();
      return false;
    }
    watch.add_names(changed);
    if (!watch.ask()) return false;
  }
  return !watch.open();
}

}  // namespace lockstep
