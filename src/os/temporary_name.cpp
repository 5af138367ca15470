#include "os/temporary_name.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <memory>

namespace lockstep {
namespace {

// A signal handler can take no lock, so the paths are in a fixed table, and whoever takes one out
// of its slot owns it. A name that finds the table full is still removed by its destructor.
constexpr std::size_t kMaxTemporaryNames = 64;
std::array<std::atomic<char*>, kMaxTemporaryNames> temporary_paths;

void remove_temporaries_and_end(int signal) {
  std::array<const char*, kMaxTemporaryNames> folders{};
  std::size_t count = 0;
  for (std::atomic<char*>& slot : temporary_paths) {
    const char* path = slot.exchange(nullptr);
    if (path != nullptr && unlink(path) != 0) folders[count++] = path;
  }
  while (count > 0) rmdir(folders[--count]);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

TemporaryName::TemporaryName(std::filesystem::path path) : path_(std::move(path)) {
  const std::string& text = path_.native();
  auto copy = std::make_unique<char[]>(text.size() + 1);
  text.copy(copy.get(), text.size());
  for (std::atomic<char*>& slot : temporary_paths) {
    if (char* vacant = nullptr; slot.compare_exchange_strong(vacant, copy.get())) {
      slot_ = &slot;
      std::ignore = copy.release();
      return;
    }
  }
}

TemporaryName::~TemporaryName() {
  std::remove(path_.c_str());
  if (slot_ != nullptr) delete[] slot_->exchange(nullptr);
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
