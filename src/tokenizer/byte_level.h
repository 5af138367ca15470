#pragma once

#include <string>
#include <string_view>

// GPT-2's spelling of bytes: each is one printable character, such as Ġ for a space.
namespace lockstep::tokenizer {

void append_byte_level(std::string_view bytes, std::string& out);

/// The reverse. A spelling with any other character stands for itself.
void append_spelled_bytes(std::string_view spelling, std::string& out);

}  // namespace lockstep::tokenizer
