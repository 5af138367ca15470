// What a command-line program needs from the operating system. The library calls none of it.
#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// What a person presses to end the input on a terminal.
extern const char* const kEndOfInputKeys;

/// Prepares the standard streams for the functions below, and puts the terminal back as it was when
/// the program ends. A write to a closed pipe, or past the limit on a file's size, then fails with
/// an error instead of ending the process. Make it after remove_temporaries_on_signal().
class ConsoleSetup {
 public:
  ConsoleSetup();
  ~ConsoleSetup();  // NOLINT(performance-trivially-destructible): it is not so on Windows.
  ConsoleSetup(const ConsoleSetup&) = delete;
  ConsoleSetup& operator=(const ConsoleSetup&) = delete;
};

/// Those that follow the program's name, given the parameters of main(). On Windows they are UTF-8.
std::vector<std::string> program_arguments(int count, char** arguments);

bool is_terminal(std::FILE* stream);

/// 80 if the terminal does not say.
int terminal_columns(std::FILE* stream);

/// Writes to stdout or stderr at once. A pipe or file gets exactly these bytes, and a terminal
/// takes them as UTF-8 with escape sequences. False, with errno set, if the stream has failed.
/// Ctrl-C does not cut a write short.
bool write_all(std::FILE* stream, std::string_view bytes);

/// Has `handle_signal` install a handler for each signal that asks a server to shut down. They are
/// SIGTERM and SIGINT. On Windows, Ctrl-C, Ctrl-Break and the closing of the console raise SIGTERM
/// from now on.
void relay_shutdown_requests(const std::function<void(int)>& handle_signal);

/// While one lives, Ctrl-C is noted instead of ending the process, and it ends a blocked read of
/// the terminal. So does Ctrl-Break on Windows. They may nest.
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
