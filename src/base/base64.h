// Base 64, for binary data inside JSON.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// The result has padding.
std::string to_base64(std::string_view bytes);

/// Takes the URL-safe alphabet too, and white space anywhere. Padding is optional.
std::string from_base64(std::string_view text);

}  // namespace lockstep
