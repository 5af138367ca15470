// File handles on Windows.

#include "os/descriptor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <vector>

#include "os/file.h"
#include "os/random.h"
#include "os/wake.h"
#include "os/windows/win32.h"

namespace lockstep {
namespace {

HANDLE handle_of(const Descriptor& file) {
  return reinterpret_cast<HANDLE>(file.native());  // NOLINT(performance-no-int-to-ptr)
}

DWORD transfer_bytes(std::size_t wanted) { return std::min<std::size_t>(wanted, 1 << 30); }

OVERLAPPED at_offset(std::uint64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return place;
}

bool is_held(DWORD code) { return code == ERROR_ACCESS_DENIED || code == ERROR_SHARING_VIOLATION; }

// A .lock file has no data, and huggingface_hub may use it too.
bool is_lock_file(const std::filesystem::path& path) { return path.extension() == ".lock"; }

// The older way fails if the name is that of a file which someone has open. Such a file can be
// moved aside, though, and it then goes when its last handle is closed.
bool try_rename_in_two_steps(HANDLE file, const std::wstring& name, void* request, DWORD size) {
  const std::wstring aside = name + widen(fmt::format(".{:08x}.tmp", random_word()));
  const DWORD attributes = GetFileAttributesW(name.c_str());
  if ((attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY)) != 0 ||
      !MoveFileExW(name.c_str(), aside.c_str(), 0)) {
    SetLastError(ERROR_ACCESS_DENIED);
    return false;
  }
  const bool is_done = SetFileInformationByHandle(file, FileRenameInfo, request, size);
  const DWORD code = GetLastError();
  // The old file goes only if another has its name. If it cannot be put back, it stays aside.
  const bool is_replaced = is_done || (!MoveFileExW(aside.c_str(), name.c_str(), 0) &&
                                       GetLastError() == ERROR_ALREADY_EXISTS);
  if (is_replaced) DeleteFileW(aside.c_str());
  SetLastError(code);
  return is_done;
}

// Only NTFS can replace an open file in one step, and only if it is asked in the newer way.
bool try_rename(HANDLE file, const std::wstring& name) {
  constexpr auto kRenameWithFlags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);  // FileRenameInfoEx
  constexpr DWORD kReplace = 1, kEvenIfOpen = 2;
  struct Request {
    DWORD flags;
    HANDLE folder;
    DWORD name_bytes;
    wchar_t name[1];
  };
  const std::size_t name_bytes = name.size() * sizeof(wchar_t);
  std::vector<Request> room(2 + name_bytes / sizeof(Request));
  const auto size = static_cast<DWORD>(room.size() * sizeof(Request));
  room[0] = {.flags = kReplace | kEvenIfOpen, .name_bytes = static_cast<DWORD>(name_bytes)};
  std::memcpy(reinterpret_cast<std::byte*>(room.data()) + offsetof(Request, name), name.data(),
              name_bytes);
  if (SetFileInformationByHandle(file, kRenameWithFlags, room.data(), size)) return true;
  if (is_held(GetLastError())) return false;
  room[0].flags = kReplace;
  return SetFileInformationByHandle(file, FileRenameInfo, room.data(), size) ||
         (GetLastError() == ERROR_ACCESS_DENIED &&
          try_rename_in_two_steps(file, name, room.data(), size));
}

}  // namespace

Descriptor::Descriptor(std::filesystem::path path, Use use) : path_(std::move(path)) {
  // huggingface_hub tries to delete a lock file after use, and counts on those who have it open to
  // prevent that.
  const DWORD shared =
      use == Use::lock && is_lock_file(path_) ? FILE_SHARE_READ | FILE_SHARE_WRITE : kShareAll;
  const auto open_with = [&](DWORD access, DWORD creation, DWORD flags, std::string_view action) {
    // With the last flag a folder opens too, and the caller can say that it is one.
    HANDLE handle = CreateFileW(path_.c_str(), access, shared, nullptr, creation,
                                flags | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
    if (!adopt(reinterpret_cast<std::intptr_t>(handle))) fail_with_last_error(action, path_);
  };
  switch (use) {
    // The reads of a handle that is not overlapped would take turns.
    case Use::read_at: open_with(GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OVERLAPPED, "open"); break;
    case Use::read: open_with(GENERIC_READ, OPEN_EXISTING, 0, "open"); break;
    case Use::append:
      open_with(GENERIC_WRITE | FILE_READ_ATTRIBUTES, OPEN_ALWAYS, 0, "write");
      break;
    case Use::lock: open_with(GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS, 0, "lock"); break;
  }
}

bool Descriptor::open_uncached(const Descriptor& other) {
  HANDLE handle = ReOpenFile(handle_of(other), GENERIC_READ, kShareAll,
                             FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING);
  return adopt(reinterpret_cast<std::intptr_t>(handle));
}

void Descriptor::close() {
  if (native_ != kClosed) CloseHandle(handle_of(*this));
  native_ = kClosed;
}

std::optional<std::uint64_t> Descriptor::size() const {
  if (GetFileType(handle_of(*this)) != FILE_TYPE_DISK) return std::nullopt;
  FILE_STANDARD_INFO facts{};
  if (!GetFileInformationByHandleEx(handle_of(*this), FileStandardInfo, &facts, sizeof facts)) {
    fail_with_last_error("read", path_);
  }
  return facts.Directory ? std::nullopt : std::optional<std::uint64_t>(facts.EndOfFile.QuadPart);
}

std::size_t Descriptor::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  const Handle done(CreateEventW(nullptr, /*bManualReset=*/TRUE, FALSE, nullptr));
  if (!done) fail_with_last_error("read", path_);
  OVERLAPPED place = at_offset(offset);
  place.hEvent = done.get();
  DWORD count = 0;
  if (ReadFile(handle_of(*this), out.data(), transfer_bytes(out.size()), &count, &place) ||
      (GetLastError() == ERROR_IO_PENDING &&
       GetOverlappedResult(handle_of(*this), &place, &count, /*bWait=*/TRUE))) {
    return count;
  }
  if (GetLastError() != ERROR_HANDLE_EOF) fail_with_last_error("read", path_);
  return 0;
}

std::size_t Descriptor::read(std::span<std::byte> out) const {
  DWORD count = 0;
  if (ReadFile(handle_of(*this), out.data(), transfer_bytes(out.size()), &count, nullptr)) {
    return count;
  }
  const DWORD code = GetLastError();
  if (code == ERROR_BROKEN_PIPE) return 0;  // Its writer has finished.
  if (std::error_code unknown; is_directory(path_, unknown)) {
    errno = EISDIR;
    fail_with_errno("read", path_);
  }
  SetLastError(code);
  fail_with_last_error("read", path_);
}

void Descriptor::write(std::span<const std::byte> bytes) const {
  for (DWORD count = 0; !bytes.empty(); bytes = bytes.subspan(count)) {
    OVERLAPPED end = at_offset(UINT64_MAX);
    if (!WriteFile(handle_of(*this), bytes.data(), transfer_bytes(bytes.size()), &count, &end)) {
      fail_with_last_error("write", path_);
    }
  }
}

void Descriptor::truncate(std::uint64_t size) const {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  if (!SetFileInformationByHandle(handle_of(*this), FileEndOfFileInfo, &end, sizeof end)) {
    fail_with_last_error("write", path_);
  }
}

void Descriptor::sync() const {
  if (!FlushFileBuffers(handle_of(*this))) fail_with_last_error("write", path_);
}

void Descriptor::rename(const std::filesystem::path& from, const std::filesystem::path& to) const {
  const std::wstring name = full_path(to).native();
  // A virus scanner or an indexer may hold either file for a moment after it was written.
  constexpr DWORD kLongestPauseMs = 512;
  for (DWORD pause = 1;; pause *= 2) {
    HANDLE opened =
        CreateFileW(from.c_str(), DELETE, kShareAll, nullptr, OPEN_EXISTING, 0, nullptr);
    const Handle file(opened == INVALID_HANDLE_VALUE ? nullptr : opened);
    if (file && try_rename(file.get(), name)) return;
    if (!is_held(GetLastError()) || pause > kLongestPauseMs) fail_with_last_error("write", to);
    Sleep(pause);
  }
}

// A lock on Windows also keeps others from the bytes that it covers, so it covers one that no file
// has. In a .lock file it is the first byte, which huggingface_hub locks too.
bool Descriptor::try_lock(bool is_shared) const {
  OVERLAPPED place = at_offset(is_lock_file(path_) ? 0 : std::uint64_t{1} << 62);
  const DWORD flags = LOCKFILE_FAIL_IMMEDIATELY | (is_shared ? 0 : LOCKFILE_EXCLUSIVE_LOCK);
  if (LockFileEx(handle_of(*this), flags, 0, 1, 0, &place)) return true;
  if (GetLastError() != ERROR_LOCK_VIOLATION) fail_with_last_error("lock", path_);
  return false;
}

void wake_descriptor(std::intptr_t descriptor) {
  const std::uint64_t one = 1;
  send(static_cast<SOCKET>(descriptor), reinterpret_cast<const char*>(&one), sizeof one, 0);
}

}  // namespace lockstep
