// What is made of the environment in the same way on every system.

#include "os/environment.h"

namespace lockstep {

std::string with_home_expanded(const std::string& path) {
  constexpr auto kSeparator = static_cast<char>(std::filesystem::path::preferred_separator);
  if (!path.starts_with('~') || (path.size() > 1 && path[1] != '/' && path[1] != kSeparator)) {
    return path;
  }
  // An empty home would turn ~/models into /models.
  const std::string home = environment_variable(kHomeVariable).value_or("");
  return home.empty() ? path : home + path.substr(1);
}

}  // namespace lockstep
