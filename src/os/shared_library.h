// Opens shared libraries at run time.
#pragma once

#include <filesystem>

namespace lockstep {

/// A shared library opened at run time. It stays loaded, since its threads may outlive any owner.
class SharedLibrary {
 public:
  /// A library that cannot be opened is an `unsupported` error with the system's reason.
  explicit SharedLibrary(const std::filesystem::path& path);

  /// From the library or one that it needs. A missing one is an `unsupported` error.
  void* symbol(const char* name) const;

 private:
  void* handle_;
};

}  // namespace lockstep
