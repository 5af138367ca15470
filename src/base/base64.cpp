#include "base/base64.h"

#include <array>
#include <cstdint>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

constexpr int kNoDigit = -1;
constexpr std::array<int, 256> kBase64Values = [] {
  std::array<int, 256> values{};
  values.fill(kNoDigit);
  for (int i = 0; i < 64; ++i) values[static_cast<unsigned char>(kBase64Digits[i])] = i;
  values['-'] = values['+'];
  values['_'] = values['/'];
  return values;
}();

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text;
  text.reserve((bytes.size() + 2) / 3 * 4);
  std::uint32_t held = 0;
  int bits = 0;
  for (const unsigned char byte : bytes) {
    held = held << 8 | byte;
    for (bits += 8; bits >= 6; bits -= 6) text += kBase64Digits[held >> (bits - 6) & 63];
  }
  if (bits > 0) text += kBase64Digits[held << (6 - bits) & 63];
  text.append((4 - text.size() % 4) % 4, '=');
  return text;
}

std::string from_base64(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  std::uint32_t held = 0;
  int bits = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto character = static_cast<unsigned char>(text[at]);
    const int value = kBase64Values[character];
    if (value == kNoDigit) {
      if (kSpace.find(text[at]) != std::string_view::npos) continue;
      fail(ErrorKind::invalid_argument, "the data is not base 64: it has the byte 0x{:02x} at {}",
           character, at);
    }
    held = held << 6 | value;
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(held >> bits);
  }
  if (bits == 6) fail(ErrorKind::invalid_argument, "the base 64 data ends inside a byte");
  return bytes;
}

}  // namespace lockstep
