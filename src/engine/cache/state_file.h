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

/// Writes a file atomically, with access for its owner only. It holds forks of the states, so the
/// engine may go on between two pieces.
class StateFileWriter {
 public:
  /// Writes the header. `states` are prefixes of `key`, the longest first.
  StateFileWriter(std::filesystem::path path, model::Runner& runner, const StateKey& key,
                  std::span<const Reuse> states);

  const std::filesystem::path& path() const { return path_; }
  StateKey key() const { return {salt_, tokens_}; }

  /// Writes up to `max_bytes` more of the states, and says whether that was all. With a runner that
  /// does not save in place it writes them whole, or throws a `cancelled` Error once `abandon`
  /// returns true between two blocks.
  bool write_piece(std::uint64_t max_bytes, const std::function<bool()>& abandon = {});
  /// The size of the states, which is known after the first piece.
  std::uint64_t total_bytes() const { return total_bytes_; }
  std::uint64_t written_bytes() const { return written_bytes_; }

  /// Call this after the last piece.
  void commit(AtomicFile::Sync sync);

 private:
  void write(std::span<const std::byte> bytes, const std::function<bool()>& abandon = {});
  template <class T>
  void write_list(const std::vector<T>& list);
  void end_block();

  std::filesystem::path path_;
  model::Runner& runner_;
  model::Salt salt_;
  std::vector<Token> tokens_;
  std::vector<State> states_;
  AtomicFile file_;
  std::vector<std::byte> block_;
  std::uint64_t checksum_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t written_bytes_ = 0;
};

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
