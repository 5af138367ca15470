// Checks that bytes are UTF-8, and cleans text files as editors save them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

/// The length of the longest prefix of `bytes` that is valid UTF-8.
std::size_t valid_utf8_length(std::string_view bytes);

/// What a carriage return means when no line feed follows it.
enum class LoneCr { ends_line, is_text };

/// Text as an editor saved it, without its byte-order mark and with LF for each CRLF or CR, as
/// Python and Jinja2 read it. Bytes that are not UTF-8 are an invalid_file error that names
/// `source`.
std::string clean_text(std::string_view bytes, std::string_view source,
                       LoneCr lone_cr = LoneCr::ends_line);

}  // namespace lockstep
