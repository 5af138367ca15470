// How a server takes its address on each system.
#pragma once

#include <cstdint>
#include <string>

namespace lockstep {

/// The bytes of the `sockaddr` for a Unix socket at `path`. It is an error on Windows, where such a
/// file has no mode to keep other users out.
std::string socket_file_address(const std::string& path);

/// Sets up a socket that is not yet bound, so that it cannot share its port with another, and can
/// take the port of a server that has just ended.
void prepare_to_listen(std::intptr_t socket);

}  // namespace lockstep
