// The rules of GGUF that its reader, its writer and the hub share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/metadata.h"

namespace lockstep::formats {

constexpr std::string_view kGgufMagic = "GGUF";
constexpr std::size_t kMaxGgufDimensions = 4;

/// In bytes, of the start of every tensor.
std::uint64_t gguf_alignment(const Metadata& metadata);

constexpr std::uint64_t align_up(std::uint64_t offset, std::uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

/// A name such as `stem-00002-of-00003.gguf`.
struct ShardName {
  std::string stem;
  std::size_t number = 1;  // from 1
  std::size_t count = 1;
  std::string extension;

  static std::optional<ShardName> parse(std::string_view name);
  std::string sibling(std::size_t other) const;
};

}  // namespace lockstep::formats
