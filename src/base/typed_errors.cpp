#include "base/typed_errors.h"

#include <new>
#include <system_error>

#include "base/error.h"

namespace lockstep {
namespace {

// Made as the library is loaded, while there still is memory.
[[maybe_unused]] const Error& prepared_out_of_memory_error = out_of_memory_error();

[[noreturn]] void fail_with_system_error(const std::system_error& error) {
  // This is how std::thread reports that it has no room for a stack, or too many threads.
  if (error.code() == std::errc::resource_unavailable_try_again) {
    fail(ErrorKind::out_of_memory, "out of memory or threads: {}", error.what());
  }
  if (error.code() == std::errc::not_enough_memory) throw Error(out_of_memory_error());
  const bool is_absent = error.code() == std::errc::no_such_file_or_directory;
  fail(is_absent ? ErrorKind::not_found : ErrorKind::io, "{}", error.what());
}

}  // namespace

const Error& out_of_memory_error() {
  // Never destroyed, because the host's exit handlers may still call the library.
  static const Error* const error = new Error(ErrorKind::out_of_memory, "out of memory");
  return *error;
}

void rethrow_as_error() {
  try {
    try {
      throw;
    } catch (const std::system_error& error) {
      fail_with_system_error(error);
    }
  } catch (const std::bad_alloc&) {
    throw Error(out_of_memory_error());
  }
}

}  // namespace lockstep
