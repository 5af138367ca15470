#include "os/file_hash.h"

#include <algorithm>
#include <vector>

#include "base/hash.h"
#include "os/file.h"

namespace lockstep {

std::uint64_t hash_file(const std::filesystem::path& path, std::uint64_t seed) {
  const File file(path);
  std::vector<std::byte> buffer(std::size_t{4} << 20);
  for (std::uint64_t at = 0; at < file.size(); at += buffer.size()) {
    const auto part = std::span(buffer).first(std::min(buffer.size(), file.size() - at));
    file.read_at(at, part);
    seed = hash_bytes(part, seed);
  }
  return seed;
}

}  // namespace lockstep
