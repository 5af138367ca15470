// What a command-line program needs from the operating system. The library calls none of it.
#pragma once

#include <array>
#include <cstdio>

namespace lockstep {

bool is_terminal(std::FILE* stream);

/// 80 if the terminal does not say.
int terminal_columns(std::FILE* stream);

/// Makes a write to a closed pipe, or past the limit on a file's size, fail with an error instead
/// of ending the process.
void ignore_write_signals();

/// The numbers of the signals that ask a server to shut down: SIGTERM and SIGINT.
std::array<int, 2> shutdown_signals();

/// While one lives, Ctrl-C is noted instead of ending the process, and a blocked read fails with
/// EINTR. They may nest.
class InterruptGuard {
 public:
  InterruptGuard();
  ~InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;

  /// Whether Ctrl-C has been pressed since this guard was made.
  bool interrupted() const;

 private:
  unsigned earlier_interrupts_;
};

}  // namespace lockstep
