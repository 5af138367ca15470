// A file of a known format, and the errors that name it.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace lockstep::media::codecs {

struct Input {
  [[noreturn]] void broken(std::string_view why) const {
    fail(ErrorKind::invalid_argument, "the {} file is broken: {}", format, why);
  }

  [[noreturn]] void cut_short() const { broken("it is cut short"); }

  [[noreturn]] void undecodable(std::string_view library_message) const {
    broken(fmt::format("it cannot be decoded ({})", library_message));
  }

  const std::uint8_t* data() const { return reinterpret_cast<const std::uint8_t*>(bytes.data()); }

  // For these three, to read past the end is an error.
  std::string_view text(std::uint64_t at, std::uint64_t size) const {
    if (at + size > bytes.size()) cut_short();
    return bytes.substr(at, size);
  }

  std::uint32_t big(std::uint64_t at, std::size_t size) const {
    std::uint32_t value = 0;
    for (const char byte : text(at, size)) value = value << 8 | static_cast<std::uint8_t>(byte);
    return value;
  }

  std::uint32_t little(std::uint64_t at, std::size_t size) const {
    std::uint32_t value = 0;
    while (size-- > 0) value = value << 8 | big(at + size, 1);
    return value;
  }

  std::string_view bytes;
  std::string_view format;
};

}  // namespace lockstep::media::codecs
