// Expiring logit biases: the parser of their script, and the state of a running script.
// docs/sampling.md describes the language.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sampling/candidates.h"
#include "sampling/chain_settings.h"
#include "tokenizer/tokenizer.h"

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

  /// An entry has either biases or offsets. With offsets, each occurrence of one of its phrases
  /// switches them on or off.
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

/// A position in an expiring logit bias script. A copy shares the script, and holds only the text
/// that a match can still involve.
class ExpiringBias {
 public:
  ExpiringBias(std::span<const std::string> script_lines, const tokenizer::Tokenizer& tokenizer);

  void add_biases(Candidates& candidates) const;

  /// `base` with the offsets that are in force.
  ChainSettings offset(const ChainSettings& base) const;

  /// Whether any phase offsets this parameter.
  bool may_offset(std::string_view name) const;

  void accept(std::string_view piece);

 private:
  struct Program;

  struct Toggle {
    std::size_t from = 0;  // where the search for its next occurrence starts
    bool on = false;
  };

  std::size_t text_end() const { return text_start_ + text_.size(); }
  // Moves `from` to the first place from there where the word starts, or still may start.
  bool find(std::string_view word, std::size_t& from) const;
  void open_phase(std::size_t phase, std::size_t word_end);
  // Each returns the earliest offset that it still needs.
  std::size_t follow_phases();
  std::size_t follow_toggles();

  std::shared_ptr<const Program> program_;  // Null without a script.
  std::size_t phase_ = 0;
  std::int64_t count_ = 0;  // tokens generated in this phase

  // Offsets count the bytes of the whole output.
  std::string text_;
  std::size_t text_start_ = 0;
  std::size_t exit_from_ = 0;
  std::size_t jump_from_ = 0;
  std::vector<Toggle> toggles_;
};

}  // namespace lockstep::sampling
