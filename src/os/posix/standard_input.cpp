// What standard input is on Unix systems.

#include "os/standard_input.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "os/file.h"

namespace lockstep {

const char* const kNoInputRedirection = "</dev/null";

std::optional<char> read_stdin_byte(std::string_view what) {
  if (const int byte = std::getchar(); byte != EOF) return static_cast<char>(byte);
  if (std::ferror(stdin) != 0) fail_with_errno("read", what);
  return std::nullopt;
}

bool stdin_is_redirected() {
  struct stat status {};
  if (fstat(STDIN_FILENO, &status) != 0) return false;
  return S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || S_ISREG(status.st_mode);
}

// An interactive shell gives each pipeline a new process group, which its first command leads, and
// gives that group the terminal. The commands of a script stay in the script's own group.
bool is_in_typed_pipeline() {
  const pid_t group = getpgrp();
  const bool has_terminal = tcgetpgrp(STDERR_FILENO) == group || tcgetpgrp(STDOUT_FILENO) == group;
  return has_terminal && group != getpid() && group != getpgid(getppid());
}

bool wait_for_stdin(std::optional<std::chrono::milliseconds> timeout) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  while (true) {
    const int ready = poll(&input, 1, timeout ? static_cast<int>(timeout->count()) : -1);
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) fail_with_errno("read", "standard input");
  }
}

bool stdin_has_unread_bytes() {
  int count = 0;
  return stdin_is_redirected() && ioctl(STDIN_FILENO, FIONREAD, &count) == 0 && count > 0;
}

}  // namespace lockstep
