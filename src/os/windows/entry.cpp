// The entries of a folder on Windows, where a link is a kind of reparse point.

#include "os/entry.h"

#include "os/windows/win32.h"
// This must come after it.
#include <winioctl.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <vector>

#include "base/strings.h"
#include "os/file.h"

namespace lockstep {
namespace {

// Windows counts these from the year 1601.
using FileTicks = std::chrono::duration<std::int64_t, std::ratio<1, 10'000'000>>;
constexpr FileTicks kTicksBeforeUnixEpoch = std::chrono::seconds(11'644'473'600);

// Null if it cannot be opened.
Handle open_entry(const std::filesystem::path& path, DWORD flags = 0,
                  DWORD access = FILE_READ_ATTRIBUTES) {
  HANDLE opened = CreateFileW(path.c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                              flags | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  return Handle(opened == INVALID_HANDLE_VALUE ? nullptr : opened);
}

// Turns the system's own \\?\C:\a or \??\UNC\host\a into the form that std::filesystem can parse.
std::filesystem::path without_prefix(std::wstring name) {
  if (!name.starts_with(LR"(\\?\)") && !name.starts_with(LR"(\??\)")) return name;
  if (name.compare(4, 4, LR"(UNC\)") == 0) return name.replace(0, 7, 1, L'\\');
  if (name.size() > 5 && name[5] == L':') return name.substr(4);
  return name.replace(0, 4, LR"(\\?\)");  // a volume without a letter
}

// If the entry is absent, or its volume cannot name it, its folder is asked.
std::filesystem::path find_real_name(const std::filesystem::path& full, DWORD flags) {
  if (const Handle entry = open_entry(full, flags)) {
    std::wstring name = final_name(entry.get());
    if (!name.empty()) return without_prefix(std::move(name));
  }
  if (!full.has_relative_path()) return full;
  return find_real_name(full.parent_path(), 0) / full.filename();
}

bool is_device_name(std::string_view name) {
  const std::string stem = ascii_upper(trim_end(name.substr(0, name.find('.')), " "));
  if (std::ranges::count(words("CON PRN AUX NUL CONIN$ CONOUT$", " "), stem) > 0) return true;
  return (stem.starts_with("COM") || stem.starts_with("LPT")) &&
         std::ranges::count(words("0 1 2 3 4 5 6 7 8 9 ¹ ² ³", " "), stem.substr(3)) > 0;
}

}  // namespace

bool is_entry_name(std::string_view name) {
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  return !name.empty() && name.find_first_of(R"(<>:"/\|?*)") == name.npos &&
         std::ranges::none_of(name, is_control) && !name.ends_with('.') && !name.ends_with(' ') &&
         !is_device_name(name);
}

// OneDrive's files are reparse points too, and stand for nothing else. One of unknown kind counts
// as a link, so that nothing is deleted through it.
bool is_link(const std::filesystem::path& path) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  if (attributes == INVALID_FILE_ATTRIBUTES || (attributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0) {
    return false;
  }
  FILE_ATTRIBUTE_TAG_INFO kind{};
  if (const Handle entry = open_entry(path, FILE_FLAG_OPEN_REPARSE_POINT)) {
    GetFileInformationByHandleEx(entry.get(), FileAttributeTagInfo, &kind, sizeof kind);
  }
  return kind.ReparseTag == 0 || IsReparseTagNameSurrogate(kind.ReparseTag);
}

std::filesystem::path link_target(const std::filesystem::path& link) {
  // The start of REPARSE_DATA_BUFFER, which only the headers for drivers declare. A junction's
  // names follow it, and a symbolic link has four bytes of flags in between.
  struct {
    DWORD tag;
    WORD data_bytes, reserved, name_offset, name_bytes, shown_offset, shown_bytes;
  } head{};
  std::vector<std::byte> data(MAXIMUM_REPARSE_DATA_BUFFER_SIZE);
  DWORD size = 0;
  const Handle entry = open_entry(link, FILE_FLAG_OPEN_REPARSE_POINT);
  if (!entry || !DeviceIoControl(entry.get(), FSCTL_GET_REPARSE_POINT, nullptr, 0, data.data(),
                                 data.size(), &size, nullptr)) {
    fail_with_last_error("follow the link", link);
  }
  std::memcpy(&head, data.data(), sizeof head);
  const bool is_symbolic = head.tag == IO_REPARSE_TAG_SYMLINK;
  const std::size_t start = sizeof head + (is_symbolic ? sizeof(DWORD) : 0) + head.name_offset;
  if ((!is_symbolic && head.tag != IO_REPARSE_TAG_MOUNT_POINT) || start + head.name_bytes > size) {
    SetLastError(ERROR_INVALID_REPARSE_DATA);
    fail_with_last_error("follow the link", link);
  }
  std::wstring target(head.name_bytes / sizeof(wchar_t), L'\0');
  std::memcpy(target.data(), data.data() + start, target.size() * sizeof(wchar_t));
  const std::filesystem::path named = without_prefix(std::move(target));
  // std::filesystem takes \\host\share for a folder of the current drive.
  if (named.native().starts_with(LR"(\\)")) return real_entry(named);
  return real_entry(real_entry(link).parent_path() / named);
}

// It takes an administrator or Developer Mode. Wine reports success and makes nothing.
bool try_make_link(const std::filesystem::path& target, const std::filesystem::path& link) {
  return CreateSymbolicLinkW(link.c_str(), std::filesystem::path(target).make_preferred().c_str(),
                             SYMBOLIC_LINK_FLAG_ALLOW_UNPRIVILEGED_CREATE) &&
         is_link(link);
}

std::filesystem::path real_path(const std::filesystem::path& path) {
  return find_real_name(full_path(path), 0);
}

std::filesystem::path real_entry(const std::filesystem::path& path) {
  return find_real_name(full_path(path), FILE_FLAG_OPEN_REPARSE_POINT);
}

bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
  const Handle opened = open_entry(one);
  return opened && leads_to(other, opened.get());
}

void remove_entry(const std::filesystem::path& path) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  if (attributes != INVALID_FILE_ATTRIBUTES) {
    // As on Unix, a file that may only be read can be removed.
    if ((attributes & FILE_ATTRIBUTE_READONLY) != 0) {
      SetFileAttributesW(path.c_str(), attributes & ~FILE_ATTRIBUTE_READONLY);
    }
    // Neither call follows a link.
    const bool is_folder = (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
    if (is_folder ? RemoveDirectoryW(path.c_str()) : DeleteFileW(path.c_str())) return;
  }
  const DWORD code = GetLastError();
  if (code != ERROR_FILE_NOT_FOUND && code != ERROR_PATH_NOT_FOUND) {
    fail_with_last_error("remove", path);
  }
}

std::optional<FileFacts> find_facts(const std::filesystem::path& path) {
  const Handle entry = open_entry(path);
  BY_HANDLE_FILE_INFORMATION found{};
  if (!entry || !GetFileInformationByHandle(entry.get(), &found)) return std::nullopt;
  const auto join = [](std::uint64_t high, DWORD low) { return high << 32 | low; };
  const FileTicks ticks(
      join(found.ftLastWriteTime.dwHighDateTime, found.ftLastWriteTime.dwLowDateTime));
  // Windows has room for times that a count of nanoseconds cannot hold.
  const FileTicks since_epoch =
      std::clamp(ticks - kTicksBeforeUnixEpoch, FileTicks::zero(),
                 std::chrono::floor<FileTicks>(std::chrono::nanoseconds::max()));
  const bool is_regular = (found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) == 0;
  return FileFacts{std::chrono::file_clock::from_sys(std::chrono::sys_time<FileTicks>(since_epoch)),
                   is_regular ? join(found.nFileSizeHigh, found.nFileSizeLow) : 0, is_regular};
}

void try_set_written(const std::filesystem::path& path, std::filesystem::file_time_type time) {
  const auto since_epoch = std::chrono::file_clock::to_sys(time).time_since_epoch();
  const FileTicks ticks = std::chrono::floor<FileTicks>(since_epoch) + kTicksBeforeUnixEpoch;
  const FILETIME written{static_cast<DWORD>(ticks.count()),
                         static_cast<DWORD>(ticks.count() >> 32)};
  if (const Handle entry = open_entry(path, 0, FILE_WRITE_ATTRIBUTES)) {
    SetFileTime(entry.get(), nullptr, nullptr, &written);
  }
}

void create_private_folder(const std::filesystem::path& folder) {
  std::error_code unknown;  // The last step reports whatever has gone wrong.
  if (is_directory(folder, unknown)) return;
  std::filesystem::path full = full_path(folder);
  if (!full.has_filename()) full = full.parent_path();
  create_directories(full.parent_path(), unknown);
  const Local<void> security = owner_only_security();
  SECURITY_ATTRIBUTES attributes{sizeof attributes, security.get(), /*bInheritHandle=*/FALSE};
  if (CreateDirectoryW(full.c_str(), &attributes)) return;
  if (GetLastError() != ERROR_ALREADY_EXISTS) fail_with_last_error("make the folder", folder);
  if (is_directory(full, unknown)) return;  // Another process was quicker.
  errno = ENOTDIR;
  fail_with_errno("make the folder", folder);
}

}  // namespace lockstep
