#include "os/windows/win32.h"

#include <sddl.h>

#include <array>
#include <cerrno>
#include <new>
#include <system_error>

#include "base/error.h"
#include "base/strings.h"
#include "os/file.h"

namespace lockstep {

std::string narrow(std::wstring_view text) {
  std::string bytes(3 * text.size(), '\0');
  bytes.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                   bytes.data(), static_cast<int>(bytes.size()), nullptr, nullptr));
  return bytes;
}

std::wstring widen(std::string_view text) {
  std::wstring units(text.size(), L'\0');
  units.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()),
                                   units.data(), static_cast<int>(units.size())));
  return units;
}

std::string describe_error(DWORD code) {
  std::array<wchar_t, 512> text{};
  const DWORD size = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                    nullptr, code, 0, text.data(), text.size(), nullptr);
  if (size == 0) return fmt::format("error {}", code);
  return std::string(trim(narrow({text.data(), size}), " .\r\n"));
}

// The failures that callers tell apart get the kind and the words that they have on other systems.
void fail_with_last_error(std::string_view action, const std::filesystem::path& path) {
  const DWORD code = GetLastError();
  switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME: errno = ENOENT; break;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY: errno = ENOMEM; break;
    case ERROR_DISK_FULL: errno = ENOSPC; break;
    default: fail(ErrorKind::io, "cannot {} {}: {}", action, path.string(), describe_error(code));
  }
  fail_with_errno(action, path);
}

std::filesystem::path full_path(const std::filesystem::path& path) {
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  full.resize(GetFullPathNameW(path.c_str(), full.size(), full.data(), nullptr));
  if (full.empty()) fail_with_last_error("use", path);
  return full;
}

std::wstring final_name(HANDLE file) {
  std::wstring name(GetFinalPathNameByHandleW(file, nullptr, 0, 0), L'\0');
  name.resize(GetFinalPathNameByHandleW(file, name.data(), name.size(), 0));
  return name;
}

bool leads_to(const std::filesystem::path& path, HANDLE file) {
  HANDLE opened = CreateFileW(path.c_str(), FILE_READ_ATTRIBUTES, kShareAll, nullptr, OPEN_EXISTING,
                              FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (opened == INVALID_HANDLE_VALUE) return false;
  const Handle reached(opened);
  BY_HANDLE_FILE_INFORMATION one{};
  BY_HANDLE_FILE_INFORMATION other{};
  if (!GetFileInformationByHandle(file, &one) || !GetFileInformationByHandle(opened, &other) ||
      one.dwVolumeSerialNumber != other.dwVolumeSerialNumber ||
      one.nFileIndexHigh != other.nFileIndexHigh || one.nFileIndexLow != other.nFileIndexLow) {
    return false;
  }
  // A drive that does not number its files, as with WebDAV, gives them all 0 or all -1.
  const bool is_numbered = (one.nFileIndexHigh | one.nFileIndexLow) != 0 &&
                           (one.nFileIndexHigh & one.nFileIndexLow) != MAXDWORD;
  return is_numbered || final_name(file) == final_name(opened);
}

Local<void> owner_only_security() {
  struct {
    TOKEN_USER token;
    std::array<std::byte, SECURITY_MAX_SID_SIZE> identifier;
  } user{};
  DWORD size = 0;
  wchar_t* name = nullptr;
  if (!GetTokenInformation(GetCurrentProcessToken(), TokenUser, &user, sizeof user, &size) ||
      !ConvertSidToStringSidW(user.token.User.Sid, &name)) {
    fail(ErrorKind::io, "cannot identify the user: {}", describe_error(GetLastError()));
  }
  const Local<wchar_t> owned_name(name);
  // The list inherits nothing (P), and allows (A) all access (FA) here and below (OICI).
  const std::wstring rule = std::wstring(L"D:P(A;OICI;FA;;;") + name + L")";
  PSECURITY_DESCRIPTOR security = nullptr;
  if (!ConvertStringSecurityDescriptorToSecurityDescriptorW(rule.c_str(), SDDL_REVISION_1,
                                                            &security, nullptr)) {
    throw std::bad_alloc();
  }
  return Local<void>(security);
}

}  // namespace lockstep
