// What all the code for Windows shares. Lockstep's text is UTF-8, and only the system's wide
// functions are called, so nothing depends on the host's code page.
#pragma once

#include <winsock2.h>
// This must come second.
#include <windows.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace lockstep {

/// Half of a surrogate pair, or a byte that is not UTF-8, becomes U+FFFD.
std::string narrow(std::wstring_view text);
std::wstring widen(std::string_view text);

/// The system's words for an error code.
std::string describe_error(DWORD code);

/// Throws the Error that GetLastError() stands for, as "cannot <action> <path>: <reason>".
[[noreturn]] void fail_with_last_error(std::string_view action, const std::filesystem::path& path);

/// Lets others do anything with a file that we have open, as on Unix.
inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

struct CloseOwnedHandle {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, CloseOwnedHandle>;

struct FreeLocal {
  void operator()(void* memory) const { LocalFree(memory); }
};
/// Memory that the system allocated for its answer.
template <class T>
using Local = std::unique_ptr<T, FreeLocal>;

/// The absolute path, without "." and "..". std::filesystem::absolute() would put the current drive
/// in front of a network drive's \\host\share.
std::filesystem::path full_path(const std::filesystem::path& path);

/// The system's own name for an open file or folder, such as \\?\C:\a. Empty if it has none.
std::wstring final_name(HANDLE file);

/// Whether a path leads to this open file or folder.
bool leads_to(const std::filesystem::path& path, HANDLE file);

/// A security descriptor that admits this process's user alone. A folder passes it on to its files.
Local<void> owner_only_security();

}  // namespace lockstep
