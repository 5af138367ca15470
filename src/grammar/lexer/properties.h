// Sets of characters that have names: POSIX classes and Unicode properties.
#pragma once

#include <optional>
#include <string_view>

#include "grammar/lexer/char_set.h"

namespace lockstep::grammar {

/// `name` is like the "alpha" of `[:alpha:]`. These classes have only ASCII characters.
std::optional<CharSet> posix_class(std::string_view name);

/// `name` is like "Lu", "Uppercase_Letter", "Script=Greek", "Greek", "scx=Grek" or "Emoji".
/// Nothing if there is no such property.
std::optional<CharSet> unicode_property(std::string_view name);

}  // namespace lockstep::grammar
