// Environment variables and certificates on Unix systems.

#include "os/environment.h"

#include <cstdlib>

namespace lockstep {

const char* const kHomeVariable = "HOME";

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::filesystem::path certificate_bundle() {
  for (const char* path : {
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Arch and Alpine
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora and its relatives
           "/etc/ssl/ca-bundle.pem",                             // SUSE
           "/etc/ssl/cert.pem",                                  // macOS
       }) {
    if (std::error_code unusable; std::filesystem::exists(path, unusable)) return path;
  }
  return {};
}

}  // namespace lockstep
