// Loads each input as a session and then runs on what it held. No mutation passes a checksum, so
// the input is also tried as the contents of a well-formed block, and as edits to a true session.

#include <array>
#include <cstring>
#include <vector>

#include "../formats/scratch_file.h"
#include "base/hash.h"
#include "engine/cache/state_store.h"
#include "golden/random_model.h"
#include "lockstep/error.h"

namespace lockstep::engine {
namespace {

using Bytes = std::vector<std::uint8_t>;
using Input = std::span<const std::uint8_t>;

constexpr std::size_t kPreambleBytes = 12;
constexpr std::size_t kFrameBytes = 12;

template <class T>
void append(Bytes& bytes, T value) {
  bytes.resize(bytes.size() + sizeof(value));
  std::memcpy(&bytes[bytes.size() - sizeof(value)], &value, sizeof(value));
}

class Target {
 public:
  Target(std::uint64_t seed, golden::StateKind kind)
      : runner_(golden::RandomModel(seed, kind).make_runner()) {
    StateStore store(*runner_, {});
    const State state(*runner_);
    for (int chunk = 0; chunk < 2; ++chunk) {
      feed(state, std::span(tokens_).first(tokens_.size() / 2));
      store.keep_checkpoint({model::kNoSalt, tokens_}, state.fork());
    }
    const std::filesystem::path& path = scratch_file(nullptr, 0);
    store.save_session(path, tokens_);
    const std::string file = read_file(path, SIZE_MAX);
    preamble_.assign(file.begin(), file.begin() + kPreambleBytes);
    for (std::size_t at = kPreambleBytes; at < file.size();) {
      std::uint32_t size = 0;
      std::memcpy(&size, &file[at], sizeof(size));
      at += kFrameBytes + size;
      contents_.insert(contents_.end(), file.data() + at - size, file.data() + at);
    }
  }

  void try_file(Input bytes) {
    StateStore store(*runner_, {});
    try {
      const std::vector<Token> tokens =
          store.load_session(scratch_file(bytes.data(), bytes.size()));
      for (const Reuse& reuse : store.memory().chain({model::kNoSalt, tokens})) {
        feed(reuse.copy(*runner_), std::span(tokens_).first(1));
      }
    } catch (const Error&) {
    }
  }

  void try_contents(Input contents) {
    Bytes file = preamble_;
    append(file, static_cast<std::uint32_t>(contents.size()));
    append(file, hash_bytes(std::as_bytes(contents)));
    file.insert(file.end(), contents.begin(), contents.end());
    try_file(file);
  }

  /// An edit is a new byte and three bytes of its offset.
  void try_edits(Input edits) {
    Bytes contents = contents_;
    for (; edits.size() >= 4; edits = edits.subspan(4)) {
      contents[(edits[1] | edits[2] << 8 | edits[3] << 16) % contents.size()] = edits[0];
    }
    try_contents(contents);
  }

 private:
  void feed(const State& state, std::span<const Token> tokens) {
    const model::Feed feed = {.sequence = state.id(), .tokens = tokens};
    runner_->step({&feed, 1});
  }

  std::unique_ptr<model::Runner> runner_;
  std::array<Token, 70> tokens_{};
  Bytes preamble_;
  Bytes contents_;  // of the true session's blocks
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using enum golden::StateKind;
  static std::array targets = {Target(1, attention), Target(4, window), Target(5, recurrent)};
  if (size == 0) return 0;
  Target& target = targets[data[0] % targets.size()];
  const Input input(data + 1, size - 1);
  target.try_file(input);
  target.try_contents(input);
  target.try_edits(input);
  return 0;
}

}  // namespace lockstep::engine
