#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace lockstep::sampling {

constexpr std::size_t kMaxBiasScriptBytes = std::size_t{1} << 20;

/// An expiring logit bias script as written, before its phrases are tokenised.
struct BiasScript {
  /// Leaves room to add a token's index.
  static constexpr std::int64_t kUnlimited = std::numeric_limits<std::int64_t>::max() / 2;

  struct Offset {
    std::size_t field;  ///< Of ChainSettings.
    double delta;
  };

  /// Has either biases or offsets. With offsets, its phrases are toggles.
  struct Entry {
    std::size_t line = 0;
    std::size_t first_phase = 0;
    std::size_t last_phase = 0;
    std::int64_t duration = 1;  ///< In tokens.
    std::vector<std::string> phrases;
    std::vector<float> biases;
    bool ramp = false;  ///< `biases` is the first and the last.
    std::vector<Offset> offsets;

    bool joins(std::size_t phase) const { return first_phase <= phase && phase <= last_phase; }
  };

  struct Phase {
    std::string exit_word;  ///< Empty in the last phase.
    /// The phase that the jump leads to, or 0. The jump word is the exit word before that phase.
    std::size_t jump_target = 0;
  };

  std::vector<Entry> entries;
  std::vector<Phase> phases;  ///< At least one.
};

/// A malformed line is an invalid_argument error that gives its number.
BiasScript parse_bias_script(std::span<const std::string> script_lines);

}  // namespace lockstep::sampling
