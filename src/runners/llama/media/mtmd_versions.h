// The calls of libmtmd whose form differs between the builds of llama.cpp that are supported.
//
// Each is a template, so that the compiler picks the form that the installed headers have.

#pragma once

#include <mtmd.h>

#include <cstring>

namespace lockstep::llama {

/// The mtmd_input_text that holds only `marker`. Newer builds need its length.
template <class Text>
Text marker_text(const char* marker) {
  Text text{.text = marker, .add_special = false, .parse_special = true};
  if constexpr (requires { text.text_len; }) text.text_len = std::strlen(marker);
  return text;
}

}  // namespace lockstep::llama
