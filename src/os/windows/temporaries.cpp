// Makes temporary folders, and removes temporary files when the console ends the process.

#include <direct.h>
#include <fmt/format.h>

#include <cstdio>

#include "os/random.h"
#include "os/temporary_folder.h"
#include "os/temporary_name.h"
#include "os/windows/win32.h"

namespace lockstep {
namespace {

// The newest handler is asked first, so this one hears only what no other has dealt with.
BOOL WINAPI remove_temporaries_before_end(DWORD /*event*/) {
  TemporaryName::remove_all(_wremove, _wrmdir);
  return FALSE;
}

}  // namespace

void TemporaryFolder::make_in(const std::filesystem::path& parent) {
  const Local<void> security = owner_only_security();
  SECURITY_ATTRIBUTES attributes{sizeof attributes, security.get(), /*bInheritHandle=*/FALSE};
  const std::filesystem::path name =
      parent / fmt::format("lockstep-{:08x}{:08x}", random_word(), random_word());
  if (!CreateDirectoryW(name.c_str(), &attributes)) fail_with_last_error("make", name);
  try {
    folder_.emplace(name);
  } catch (...) {
    RemoveDirectoryW(name.c_str());
    throw;
  }
}

void remove_temporaries_on_signal() { SetConsoleCtrlHandler(remove_temporaries_before_end, TRUE); }

}  // namespace lockstep
