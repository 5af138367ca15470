#pragma once

#include <optional>
#include <string>
#include <string_view>

// What it takes for PCRE2 to match as the `tokenizers` package's Oniguruma does.
namespace lockstep::text {

/// The same expression in PCRE2's syntax. One that has no translation is an `unsupported` error.
std::string translate_pattern(std::string_view source);

/// `text` with each character that PCRE2 may class differently swapped for one of the right class
/// and the same length, so that offsets carry over. Nothing if there is no such character.
std::optional<std::string> with_stand_ins(std::string_view text);

}  // namespace lockstep::text
