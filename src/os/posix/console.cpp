// Terminals and signals on Unix systems.

#include "os/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

namespace lockstep {
namespace {

std::atomic<unsigned> interrupt_count{0};
int live_guards = 0;
struct sigaction unguarded_action;

void count_interrupt(int /*signal*/) { ++interrupt_count; }

}  // namespace

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

int terminal_columns(std::FILE* stream) {
  winsize size{};
  return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void ignore_write_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

std::array<int, 2> shutdown_signals() { return {SIGTERM, SIGINT}; }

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
