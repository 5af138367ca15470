// Makes temporary folders, and removes temporary files when a signal ends the process.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "os/file.h"
#include "os/temporary_folder.h"
#include "os/temporary_name.h"

namespace lockstep {
namespace {

void remove_temporaries_and_end(int signal) {
  TemporaryName::remove_all(unlink, rmdir);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void TemporaryFolder::make_in(const std::filesystem::path& parent) {
  std::string name = parent / "lockstep-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_with_errno("make", name);
  try {
    folder_.emplace(name);
  } catch (...) {
    std::remove(name.c_str());
    throw;
  }
}

void remove_temporaries_on_signal() {
  struct sigaction action {};
  action.sa_handler = remove_temporaries_and_end;
  sigfillset(&action.sa_mask);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU}) {
    // A signal that the parent has set to be ignored, as nohup does, stays ignored.
    struct sigaction inherited {};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler == SIG_DFL) sigaction(signal, &action, nullptr);
  }
}

}  // namespace lockstep
