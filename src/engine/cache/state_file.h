// Reads and writes the file that holds a session, or one entry of the cache folder. docs/cache.md
// has the layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/cache/state.h"
#include "kernels/kernels.h"
#include "os/file.h"

namespace lockstep::engine {

inline constexpr std::string_view kStateFileMagic = "LOCKSTAT";

struct StateHeader {
  std::uint64_t identity = 0;  // see salted_identity()
  std::uint32_t arithmetic_version = 0;
  std::vector<Token> tokens;
  std::vector<int> lengths;  // of the states that follow, each a prefix of `tokens`; descending
};

/// The identity in the header of a file that this runner writes under this salt. Without a salt it
/// is the runner's own.
std::uint64_t salted_identity(std::uint64_t runner_identity, model::Salt salt);

/// Writes the file atomically, with access for its owner only. `states` are prefixes of `key`, the
/// longest first. If `abandon` returns true between two blocks, it throws a `cancelled` Error.
void write_state_file(const std::filesystem::path& path, model::Runner& runner, const StateKey& key,
                      std::span<const Reuse> states, const std::function<bool()>& abandon = {});

/// Any damage is an invalid_file error, found before the runner sees the bytes.
class StateFileReader {
 public:
  /// Reads the header.
  explicit StateFileReader(const std::filesystem::path& path);

  const StateHeader& header() const { return header_; }
  std::uint64_t file_bytes() const { return file_.size(); }

  /// Call this once, and only with a runner of the header's identity and arithmetic version.
  std::vector<State> read_states(model::Runner& runner);

 private:
  void read(std::span<std::byte> out);
  void next_block();
  template <class T>
  T read_value();
  template <class T>
  std::vector<T> read_list();

  File file_;
  std::uint64_t offset_ = 0;
  std::uint64_t checksum_ = 0;
  std::vector<std::byte> block_;
  std::span<const std::byte> unread_;
  StateHeader header_;
};

}  // namespace lockstep::engine
