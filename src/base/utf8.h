#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

/// The length of the longest prefix of `bytes` that is valid UTF-8.
std::size_t valid_utf8_length(std::string_view bytes);

/// Text as an editor saved it, without its byte-order mark and with LF for CRLF. Bytes that are
/// not UTF-8 are an invalid_file error that names `source`.
std::string clean_text(std::string_view bytes, std::string_view source);

}  // namespace lockstep
