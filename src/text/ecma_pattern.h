#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

namespace lockstep::text {

/// The first place in UTF-8 `text`, at `at` or later, that is not inside a character.
std::size_t next_character(std::string_view text, std::size_t at);

/// An ECMAScript regular expression from a request, run by PCRE2. Immutable; copies are cheap.
class EcmaPattern {
 public:
  enum class Case { sensitive, insensitive };

  struct Match {
    std::size_t begin;
    std::size_t end;
    std::size_t first_group_begin;  ///< Of the first group that is not empty, or else `begin`.
  };

  /// One that does not compile is an invalid_argument error. Errors name `field`.
  EcmaPattern(std::string_view source, std::string_view field, Case letter_case = Case::sensitive);

  /// The first match that is not empty and starts at `from` or later. Bytes that are not UTF-8
  /// match nothing. Runaway backtracking is a limit_exceeded error.
  std::optional<Match> search(std::string_view text, std::size_t from = 0) const;

  /// The first place, at `from` or later, where a match could start once `text` has grown; or
  /// text.size(). The text must end with a whole character.
  std::size_t first_undecided(std::string_view text, std::size_t from) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace lockstep::text
