// Listening sockets on Unix systems.

#include "os/listening.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>

#include "os/file.h"

namespace lockstep {

std::string socket_file_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    fail_with_errno("listen on", path);
  }
  path.copy(address.sun_path, path.size());
  return {reinterpret_cast<const char*>(&address), sizeof address};
}

void prepare_to_listen(std::intptr_t socket) {
  const int on = 1;
  if (setsockopt(static_cast<int>(socket), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0) {
    fail_with_errno("set up", "the socket");
  }
}

}  // namespace lockstep
