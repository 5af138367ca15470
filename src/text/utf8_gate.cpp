#include "text/utf8_gate.h"

namespace lockstep::text {
namespace {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// Zero for a byte that starts no character.
int sequence_length(std::uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2) return 0;
  if (lead < 0xE0) return 2;
  if (lead < 0xF0) return 3;
  return lead < 0xF5 ? 4 : 0;
}

}  // namespace

bool Utf8Gate::continues(std::uint8_t byte) const {
  if (byte < 0x80 || byte > 0xBF) return false;
  if (held_count_ > 1) return true;
  // The second byte rules out overlong forms, surrogates and values past U+10FFFF.
  switch (static_cast<std::uint8_t>(held_[0])) {
    case 0xE0: return byte >= 0xA0;
    case 0xED: return byte <= 0x9F;
    case 0xF0: return byte >= 0x90;
    case 0xF4: return byte <= 0x8F;
    default: return true;
  }
}

void Utf8Gate::push(std::string_view bytes, std::string& out) {
  for (const char byte : bytes) {
    if (holding() && !continues(byte)) finish(out);
    held_[held_count_++] = byte;
    const int length = sequence_length(held_[0]);
    if (length == 0) {
      finish(out);
    } else if (length == held_count_) {
      out.append(held_.data(), held_count_);
      held_count_ = 0;
    }
  }
}

void Utf8Gate::finish(std::string& out) {
  if (holding()) out += kReplacementCharacter;
  held_count_ = 0;
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  Utf8Gate gate;
  gate.push(bytes, text);
  gate.finish(text);
  return text;
}

}  // namespace lockstep::text
