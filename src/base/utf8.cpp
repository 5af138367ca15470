#include "base/utf8.h"

#include "base/error.h"

namespace lockstep {

std::size_t valid_utf8_length(std::string_view bytes) {
  const auto within = [&](std::size_t at, unsigned low, unsigned high) {
    return static_cast<unsigned char>(bytes[at]) - low <= high - low;
  };
  std::size_t at = 0;
  while (at < bytes.size()) {
    const auto lead = static_cast<unsigned char>(bytes[at]);
    if (lead < 0x80) {
      ++at;
      continue;
    }
    const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    if (lead < 0xC2 || lead > 0xF4 || length > bytes.size() - at) break;
    // The second byte's range rules out overlong forms, surrogates and numbers past U+10FFFF.
    const unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (!within(at + 1, low, high)) break;
    if (length > 2 && !within(at + 2, 0x80, 0xBF)) break;
    if (length > 3 && !within(at + 3, 0x80, 0xBF)) break;
    at += length;
  }
  return at;
}

std::string clean_text(std::string_view bytes, std::string_view source, LoneCr lone_cr) {
  if (const std::size_t valid = valid_utf8_length(bytes); valid < bytes.size()) {
    fail(ErrorKind::invalid_file, "{} is not UTF-8 (byte 0x{:02X} at offset {}); save it as UTF-8",
         source, static_cast<unsigned char>(bytes[valid]), valid);
  }
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (bytes.starts_with(byte_order_mark)) bytes.remove_prefix(byte_order_mark.size());
  std::string text;
  text.reserve(bytes.size());
  for (std::size_t at = 0; (at = bytes.find('\r')) != std::string_view::npos;) {
    text += bytes.substr(0, at);
    bytes.remove_prefix(at + 1);
    if (!bytes.starts_with('\n')) text += lone_cr == LoneCr::ends_line ? '\n' : '\r';
  }
  return text += bytes;
}

}  // namespace lockstep
