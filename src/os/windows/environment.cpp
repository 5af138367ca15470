// Environment variables on Windows.

#include "os/environment.h"

#include "os/windows/win32.h"

namespace lockstep {

const char* const kHomeVariable = "USERPROFILE";

// The C library's copy of the environment is in the host's code page, and misses the changes that
// a host with another C library makes.
std::optional<std::string> environment_variable(const char* name) {
  constexpr DWORD kLongestValue = 32767;
  const std::wstring wide_name = widen(name);
  std::wstring value(kLongestValue, L'\0');
  SetLastError(ERROR_SUCCESS);
  value.resize(GetEnvironmentVariableW(wide_name.c_str(), value.data(), kLongestValue));
  if (value.empty() && GetLastError() == ERROR_ENVVAR_NOT_FOUND) return std::nullopt;
  return narrow(value);
}

std::filesystem::path certificate_bundle() { return {}; }

}  // namespace lockstep
