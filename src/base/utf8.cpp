#include "base/utf8.h"

#include <utf8proc.h>

#include "base/error.h"

namespace lockstep {

std::size_t valid_utf8_length(std::string_view bytes) {
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  std::size_t at = 0;
  while (at < bytes.size()) {
    utf8proc_int32_t code_point = 0;
    const utf8proc_ssize_t length =
        utf8proc_iterate(data + at, static_cast<utf8proc_ssize_t>(bytes.size() - at), &code_point);
    if (length < 0) break;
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
