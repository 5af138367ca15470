// Reads the fields of a stored block, which lie at any address.
#pragma once

#include <cstddef>
#include <cstring>

namespace lockstep::formats {

/// Element `index` of an array of T that starts at `bytes`.
template <class T>
T load_unaligned(const std::byte* bytes, std::size_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

}  // namespace lockstep::formats
