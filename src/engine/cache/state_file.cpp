#include "engine/cache/state_file.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/hash.h"

namespace lockstep::engine {
namespace {

static_assert(std::endian::native == std::endian::little, "state files are little-endian");

/// Version 2 adds a trained drafter's state. A file without any is still written as version 1.
constexpr std::uint32_t kPlainStateFileVersion = 1;
constexpr std::uint32_t kStateFileVersion = 2;

constexpr std::uint32_t kMaxBlockBytes = 1U << 20;
constexpr std::size_t kBlockFrameBytes = sizeof(std::uint32_t) + sizeof(std::uint64_t);

template <class T>
std::span<const std::byte> bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <class T>
std::span<std::byte> writable_bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace

std::uint64_t salted_identity(std::uint64_t runner_identity, model::Salt salt) {
  return salt == model::kNoSalt ? runner_identity : hash_bytes(bytes_of(salt), runner_identity);
}

StateFileWriter::StateFileWriter(std::filesystem::path path, model::Runner& runner,
                                 const StateKey& key, std::span<const Reuse> states)
    : path_(std::move(path)),
      runner_(runner),
      salt_(key.salt),
      tokens_(key.tokens.begin(), key.tokens.end()),
      file_(path_, AtomicFile::Access::owner_only) {
  std::vector<int> lengths;
  for (const Reuse& state : states) {
    states_.push_back(states_.empty() ? state.copy(runner) : state.state->fork());
    lengths.push_back(state.length);
  }
  file_.write(std::as_bytes(std::span(kStateFileMagic)));
  file_.write(bytes_of(runner.caps().drafter ? kStateFileVersion : kPlainStateFileVersion));
  write(bytes_of(salted_identity(runner.identity(), salt_)));
  write(bytes_of(std::uint32_t{kernels::kArithmeticVersion}));
  write_list(tokens_);
  write_list(lengths);
  end_block();  // so that a header can be read by itself
}

/// The runner goes through all the states for every piece, and this takes the bytes that are next.
bool StateFileWriter::write_piece(std::uint64_t max_bytes, const std::function<bool()>& abandon) {
  const bool in_pieces = runner_.caps().saves_in_place;
  std::uint64_t seen = 0;
  const model::StateWriter take = [&](std::span<const std::byte> bytes) {
    seen += bytes.size();
    if (!in_pieces) {
      write(bytes, abandon);
      written_bytes_ = seen;
    } else if (seen > written_bytes_ && max_bytes > 0) {
      bytes = bytes.last(seen - written_bytes_);
      bytes = bytes.first(std::min<std::uint64_t>(bytes.size(), max_bytes));
      write(bytes);
      written_bytes_ += bytes.size();
      max_bytes -= bytes.size();
    }
  };
  for (std::size_t i = 0; i < states_.size(); ++i) {
    runner_.save(states_[i].id(), take, i > 0 ? std::optional(states_[0].id()) : std::nullopt);
  }
  total_bytes_ = seen;
  return written_bytes_ == total_bytes_;
}

void StateFileWriter::commit(AtomicFile::Sync sync) {
  end_block();
  file_.commit(sync);
}

void StateFileWriter::write(std::span<const std::byte> bytes,
                            const std::function<bool()>& abandon) {
  while (!bytes.empty()) {
    const auto part = bytes.first(std::min(bytes.size(), kMaxBlockBytes - block_.size()));
    block_.insert(block_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (block_.size() < kMaxBlockBytes) continue;
    if (abandon && abandon()) fail(ErrorKind::cancelled, "saving the state was put off");
    end_block();
  }
}

template <class T>
void StateFileWriter::write_list(const std::vector<T>& list) {
  write(bytes_of(static_cast<std::uint32_t>(list.size())));
  write(std::as_bytes(std::span(list)));
}

/// Each checksum is seeded with the one before, so the order of the blocks counts too.
void StateFileWriter::end_block() {
  if (block_.empty()) return;
  checksum_ = hash_bytes(block_, checksum_);
  file_.write(bytes_of(static_cast<std::uint32_t>(block_.size())));
  file_.write(bytes_of(checksum_));
  file_.write(block_);
  block_.clear();
}

template <class T>
T StateFileReader::read_value() {
  T value{};
  read(writable_bytes_of(value));
  return value;
}

template <class T>
std::vector<T> StateFileReader::read_list() {
  const auto size = read_value<std::uint32_t>();
  if (size > file_.size() / sizeof(T)) {
    fail(ErrorKind::invalid_file, "{} is cut short: it cannot hold a list of {} items",
         file_.path().string(), size);
  }
  std::vector<T> list(size);
  read(std::as_writable_bytes(std::span(list)));
  return list;
}

StateFileReader::StateFileReader(const std::filesystem::path& path) : file_(path) {
  struct {
    std::array<char, kStateFileMagic.size()> magic;
    std::uint32_t version;
  } found{};
  if (file_.size() >= sizeof(found)) file_.read_at(0, writable_bytes_of(found));
  if (!std::ranges::equal(found.magic, kStateFileMagic)) {
    fail(ErrorKind::invalid_file, "{} is not a Lockstep state file", path.string());
  }
  if (found.version < kPlainStateFileVersion || found.version > kStateFileVersion) {
    fail(ErrorKind::unsupported,
         "{} is a state file of version {}; this release reads versions 1 to {}", path.string(),
         found.version, kStateFileVersion);
  }
  offset_ = sizeof(found);

  header_.identity = read_value<std::uint64_t>();
  header_.arithmetic_version = read_value<std::uint32_t>();
  header_.tokens = read_list<Token>();
  header_.lengths = read_list<int>();
  std::size_t limit = header_.tokens.size();
  for (const int length : header_.lengths) {
    if (length <= 0 || static_cast<std::size_t>(length) > limit) {
      fail(ErrorKind::invalid_file, "{} lists a state of {} tokens; expected 1 to {}",
           path.string(), length, limit);
    }
    limit = length - 1;
  }
}

std::vector<State> StateFileReader::read_states(model::Runner& runner) {
  const model::StateReader reader = [this](std::span<std::byte> out) { read(out); };
  std::vector<State> states;
  for (const int length : header_.lengths) {
    const auto longest = states.empty() ? std::nullopt : std::optional(states.front().id());
    State state(runner, runner.load(reader, longest));
    if (state.length() != length) {
      fail(ErrorKind::invalid_file, "{} holds a state of {} tokens where it lists {}",
           file_.path().string(), state.length(), length);
    }
    states.push_back(std::move(state));
  }
  if (!unread_.empty() || offset_ != file_.size()) {
    fail(ErrorKind::invalid_file, "{} has bytes after its last state", file_.path().string());
  }
  return states;
}

void StateFileReader::read(std::span<std::byte> out) {
  while (!out.empty()) {
    if (unread_.empty()) next_block();
    const std::size_t size = std::min(out.size(), unread_.size());
    std::copy_n(unread_.begin(), size, out.begin());
    unread_ = unread_.subspan(size);
    out = out.subspan(size);
  }
}

void StateFileReader::next_block() {
  std::uint32_t size = 0;
  std::uint64_t stored = 0;
  file_.read_at(offset_, writable_bytes_of(size));
  file_.read_at(offset_ + sizeof(size), writable_bytes_of(stored));
  block_.resize(std::min(size, kMaxBlockBytes));
  file_.read_at(offset_ + kBlockFrameBytes, block_);
  checksum_ = hash_bytes(block_, checksum_);
  if (size != block_.size() || stored != checksum_) {
    fail(ErrorKind::invalid_file, "{} is damaged: the block at offset {} fails its checksum",
         file_.path().string(), offset_);
  }
  offset_ += kBlockFrameBytes + size;
  unread_ = block_;
}

}  // namespace lockstep::engine
