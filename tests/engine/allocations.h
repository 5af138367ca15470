#pragma once

#include <cstddef>
#include <functional>

namespace lockstep::testing {

/// How many times this thread takes memory from the heap during `action`.
std::size_t count_allocations(const std::function<void()>& action);
/// How many bytes it takes, whether or not it gives them back.
std::size_t count_allocated_bytes(const std::function<void()>& action);

}  // namespace lockstep::testing
