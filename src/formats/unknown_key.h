// The refusal of a key in a GGUF file that could change the result.
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "formats/metadata.h"
#include "lockstep/error.h"

namespace lockstep::formats {

/// An `unsupported` error that does not hand the file on to libllama, as others of that kind do.
/// llama.cpp ignores the keys that it does not know, so it could give a wrong result too.
struct UnknownKey : Error {
  UnknownKey(const Metadata& metadata, std::string_view key,
             std::string_view reason = "it could change the result")
      : Error(ErrorKind::unsupported, fmt::format("{}: the key {:.200} is not supported; {}",
                                                  metadata.source(), key, reason)) {}
};

}  // namespace lockstep::formats
