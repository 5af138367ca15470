// What happens at the edge of the public API: the thread gets our floating-point mode, and the
// standard library's failures become lockstep::Error.
#pragma once

#include <utility>

#include "base/float_mode.h"
#include "lockstep/error.h"

namespace lockstep {

/// An Error of kind out_of_memory that was made in advance. Copying it allocates nothing.
const Error& out_of_memory_error();

/// For a catch block. Throws the current exception again: as out_of_memory if memory or threads
/// ran out, as io or not_found if the system failed in another way, and otherwise unchanged. It
/// works even when no memory is left.
[[noreturn]] void rethrow_as_error();

/// Wraps the body of a public function. It runs `work` under FloatMode, returns what that returns,
/// and passes what it throws through rethrow_as_error().
template <class Work>
decltype(auto) entry_point(Work&& work) {
  try {
    const FloatMode float_mode;
    return std::forward<Work>(work)();
  } catch (...) {
    rethrow_as_error();
  }
}

}  // namespace lockstep
