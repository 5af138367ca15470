#include "tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "text/unicode.h"

namespace lockstep::tokenizer {
namespace {

struct ByteAlphabet {
  std::array<char16_t, 256> letters{};
  std::array<std::int16_t, 0x144> bytes{};  // By letter; -1 for one that spells no byte.
};

// Printable Latin-1 spells itself, and the other 68 bytes take U+0100 onwards.
constexpr ByteAlphabet kByteAlphabet = [] {
  ByteAlphabet alphabet;
  alphabet.bytes.fill(-1);
  char16_t spare = 0x100;
  for (std::int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet.letters[byte] = printable ? static_cast<char16_t>(byte) : spare++;
    alphabet.bytes[alphabet.letters[byte]] = byte;
  }
  return alphabet;
}();

}  // namespace

void append_byte_level(std::string_view bytes, std::string& out) {
  for (const char byte : bytes) {
    const char16_t letter = kByteAlphabet.letters[static_cast<std::uint8_t>(byte)];
    if (letter < 0x80) {
      out += byte;
    } else {
      out += static_cast<char>(0xC0 | letter >> 6);
      out += static_cast<char>(0x80 | (letter & 0x3F));
    }
  }
}

// A GGUF file's spellings need not be UTF-8, so this checks each byte.
void append_spelled_bytes(std::string_view spelling, std::string& out) {
  const std::size_t start = out.size();
  for (std::size_t at = 0; at < spelling.size(); ++at) {
    std::size_t letter = static_cast<std::uint8_t>(spelling[at]);
    if (letter >= 0x80) {
      if (letter >= 0xC2) ++at;
      const bool pair =
          letter >= 0xC2 && at < spelling.size() && text::is_continuation_byte(spelling[at]);
      letter = pair ? (letter & 0x3F) << 6 | (spelling[at] & 0x3F) : SIZE_MAX;
    }
    if (letter >= kByteAlphabet.bytes.size() || kByteAlphabet.bytes[letter] < 0) {
      out.resize(start);
      out += spelling;
      return;
    }
    out += static_cast<char>(kByteAlphabet.bytes[letter]);
  }
}

}  // namespace lockstep::tokenizer
