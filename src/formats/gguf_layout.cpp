#include "formats/gguf_layout.h"

#include <bit>
#include <charconv>

#include "base/error.h"

namespace lockstep::formats {

std::uint64_t gguf_alignment(const Metadata& metadata) {
  constexpr std::uint64_t kMaxAlignment = 1 << 24;
  const auto alignment = metadata.find<std::uint64_t>("general.alignment").value_or(32);
  if (!std::has_single_bit(alignment) || alignment > kMaxAlignment) {
    fail(ErrorKind::invalid_file, "general.alignment in {} is {}; expected a power of two up to {}",
         metadata.source(), alignment, kMaxAlignment);
  }
  return alignment;
}

std::optional<ShardName> ShardName::parse(std::string_view name) {
  constexpr std::size_t kNumbersLength = std::string_view("-00001-of-00001").size();
  const std::size_t dot = name.rfind('.');
  if (dot == std::string_view::npos || dot < kNumbersLength) return std::nullopt;
  const char* numbers = name.data() + dot - kNumbersLength;
  ShardName shard{.stem = std::string(name.substr(0, dot - kNumbersLength)),
                  .extension = std::string(name.substr(dot))};
  std::from_chars(numbers + 1, numbers + 6, shard.number);
  std::from_chars(numbers + 10, numbers + 15, shard.count);
  if (shard.number == 0 || shard.number > shard.count || shard.sibling(shard.number) != name) {
    return std::nullopt;
  }
  return shard;
}

std::string ShardName::sibling(std::size_t other) const {
  return fmt::format("{}-{:05}-of-{:05}{}", stem, other, count, extension);
}

}  // namespace lockstep::formats
