#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/string_automaton.h"
#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// Bounds the work of looking for added tokens at one place in a text.
constexpr std::size_t kMaxAddedTokenBytes = 1024;

/// Finds one set of a tokenizer's added tokens: those looked for before normalising, or after.
class AddedTokenFinder {
 public:
  struct Found {
    text::Range range;  ///< With the white space that the token takes.
    Token token;
  };

  AddedTokenFinder(const Definition& definition, bool normalized);

  /// The leftmost, then longest, token from `offset` on. A control token counts only inside one of
  /// the `trusted` ranges, which are in order and do not touch.
  std::optional<Found> find(std::string_view text, std::size_t offset,
                            std::span<const text::Range> trusted) const;

  bool has_control() const;

 private:
  struct Entry {
    AddedToken token;
    std::size_t length;
    bool control;
  };

  const Entry* longest_at(std::string_view text, std::size_t begin,
                          std::span<const text::Range> trusted) const;

  std::vector<Entry> entries_;
  text::StringAutomaton automaton_;
};

}  // namespace lockstep::tokenizer
