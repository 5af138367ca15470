// Opens shared libraries on Unix systems.

#include "os/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace lockstep {

SharedLibrary::SharedLibrary(const std::filesystem::path& path)
    : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(ErrorKind::unsupported, "{}", dlerror());
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorKind::unsupported, "{}", dlerror());
  return address;
}

}  // namespace lockstep
