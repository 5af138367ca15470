#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sampling/candidates.h"
#include "sampling/chain_settings.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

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
