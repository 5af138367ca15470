// What a program needs to run with no shared library at all; see cmake/static.cmake.

#include <nss.h>

#include <cstdint>
#include <initializer_list>

extern "C" {

/// GSS_S_UNAVAILABLE, with which libcurl does without Kerberos.
std::uint32_t lockstep_unavailable() { return 16U << 16; }

/// hwloc does without udev if it gets no context for it.
void* lockstep_no_object() { return nullptr; }
}

namespace {

// Otherwise glibc would load the modules that /etc/nsswitch.conf names, which belong to another
// version of it, or to none. These two are built in.
[[gnu::constructor]] void use_built_in_name_services() {
  __nss_configure_lookup("hosts", "files dns");
  for (const char* database : {"passwd", "group", "services"}) {
    __nss_configure_lookup(database, "files");
  }
}

}  // namespace
