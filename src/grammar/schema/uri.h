#pragma once

#include <string>
#include <string_view>

namespace lockstep::grammar {

struct Uri {
  std::string document;  ///< All before the '#'.
  std::string fragment;  ///< All after it, with its percent escapes decoded.
};

/// Splits a URI reference at its '#'.
Uri split_uri(std::string_view reference);

/// What `reference` means where the base is the absolute URI `base`, by RFC 3986, section 5.2.
Uri resolve_uri(std::string_view base, std::string_view reference);

}  // namespace lockstep::grammar
