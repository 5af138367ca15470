// Terminals and signals on Unix systems.

#include "os/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace lockstep {
namespace {

std::atomic<unsigned> interrupt_count{0};
int live_guards = 0;
struct sigaction unguarded_action;

void count_interrupt(int /*signal*/) { ++interrupt_count; }

}  // namespace

const char* const kEndOfInputKeys = "Ctrl-D";

ConsoleSetup::ConsoleSetup() {
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

ConsoleSetup::~ConsoleSetup() = default;

std::vector<std::string> program_arguments(int count, char** arguments) {
  return {arguments + 1, arguments + count};
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

int terminal_columns(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

bool write_all(std::FILE* stream, std::string_view bytes) {
  while (!bytes.empty()) {
    bytes.remove_prefix(std::fwrite(bytes.data(), 1, bytes.size(), stream));
    if (!bytes.empty() && errno != EINTR) return false;
  }
  return true;
}

void relay_shutdown_requests(const std::function<void(int)>& handle_signal) {
  handle_signal(SIGTERM);
  handle_signal(SIGINT);
}

InterruptGuard::InterruptGuard() : earlier_interrupts_(interrupt_count) {
  if (live_guards++ > 0) return;
  struct sigaction action {};
  action.sa_handler = count_interrupt;
  sigaction(SIGINT, &action, &unguarded_action);
}

InterruptGuard::~InterruptGuard() {
  if (--live_guards == 0) sigaction(SIGINT, &unguarded_action, nullptr);
}

bool InterruptGuard::interrupted() const { return interrupt_count != earlier_interrupts_; }

}  // namespace lockstep
