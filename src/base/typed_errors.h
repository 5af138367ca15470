// Turns the standard library's failures into lockstep::Error, at the edge of the public API.
#pragma once

#include <utility>

#include "lockstep/error.h"

namespace lockstep {

/// An Error of kind out_of_memory that was made in advance. Copying it allocates nothing.
const Error& out_of_memory_error();

/// For a catch block. Throws the current exception again: as out_of_memory if memory or threads
/// ran out, as io or not_found if the system failed in another way, and otherwise unchanged. It
/// works even when no memory is left.
[[noreturn]] void rethrow_as_error();

/// Returns what `work` returns, and passes what it throws through rethrow_as_error().
template <class Work>
decltype(auto) with_typed_errors(Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (...) {
    rethrow_as_error();
  }
}

}  // namespace lockstep
