// Compares pieces of markup without cutting through a tag, a word or a character.
//
// An atom is a tag such as `<tool_call>` or `[ARGS]`, the start of one such as `<invoke`, a slot
// such as `{id}`, a run of letters, of digits or of whitespace, or else one byte.
#pragma once

#include <string_view>
#include <vector>

namespace lockstep::chat {

std::vector<std::string_view> split_atoms(std::string_view text);

/// Whether the text starts with a tag, as opposed to something that prose or JSON may hold.
bool starts_with_tag(std::string_view text);

/// The atoms that both texts start with, and those that both end with, as a part of `text`.
std::string_view common_start(std::string_view text, std::string_view other);
std::string_view common_end(std::string_view text, std::string_view other);

}  // namespace lockstep::chat
