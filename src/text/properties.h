// The scripts, binary properties and bidirectional classes that `\p{...}` can name, fixed at
// Unicode 14 so that tokens are the same on every system.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::text {

/// The major version of Unicode that the members are from.
constexpr int kPropertiesVersion = 14;

struct CodeRange {
  char32_t first, last;
};

/// Unicode compares names without case, spaces, hyphens and underscores.
std::string loose_name(std::string_view name);

/// Whether a script's name alone also takes the characters that it shares with other scripts.
enum class BareScript { own_characters, with_extensions };

/// The members of a property with a loose name such as "greek", "scx=grek", "emoji" or "bc=al", in
/// ascending order and without surrogates. A `^` before the name gives all other characters.
/// Nothing if there is no such property. General categories are in characters.h.
std::optional<std::vector<CodeRange>> property_members(std::string_view loose, BareScript bare);

}  // namespace lockstep::text
