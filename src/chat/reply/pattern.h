#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::chat {

/// One step of a piece of markup such as `<function={name}>\n{arguments}\n</function>`.
struct Step {
  enum class Kind {
    word,            ///< Exact text.
    gap,             ///< Whitespace, which the model may vary or leave out.
    optional_begin,  ///< `{?`
    optional_end,    ///< `?}`

    // The slots, which are written as their names in braces.
    calls,
    name,
    id,
    index,
    arguments,
    key,
    is_string,
    value,
  };

  Kind kind;
  std::string text;  ///< As the pattern spells it.
};

using Pattern = std::vector<Step>;

/// Each of `required` must appear once, in that order, and no other slots but `allowed`. Otherwise
/// it is an invalid_argument error that gives `field`.
Pattern parse_pattern(std::string_view text, std::string_view field,
                      std::initializer_list<Step::Kind> required,
                      std::initializer_list<Step::Kind> allowed = {});

/// The place of the first step of a kind, or else the size of the pattern.
std::size_t find_step(const Pattern& pattern, Step::Kind kind);

/// The whitespace at a step; empty if it is of another kind.
std::string gap_at(const Pattern& pattern, std::size_t index);

/// What a reader relies on: no gaps, optional parts, ids or indexes.
Pattern landmarks(const Pattern& pattern);

}  // namespace lockstep::chat
