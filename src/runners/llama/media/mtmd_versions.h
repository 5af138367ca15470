// The calls of libmtmd whose form differs between the builds of llama.cpp that are supported.
//
// These are templates, so that the compiler picks the form that the installed headers have.

#pragma once

#include <mtmd-helper.h>
#include <mtmd.h>

#include <cstring>
#include <string_view>
#include <type_traits>

namespace lockstep::llama {

/// The mtmd_input_text that holds only `marker`. Newer builds need its length.
template <class Text>
Text marker_text(const char* marker) {
  Text text{.text = marker, .add_special = false, .parse_special = true};
  if constexpr (requires { text.text_len; }) text.text_len = std::strlen(marker);
  return text;
}

/// One of the arguments that newer builds add to mtmd_helper_bitmap_init_from_buf. Those builds run
/// ffmpeg on a file that they cannot decode, unless they are given another video decoder. This one
/// has no functions, so they refuse the file.
template <class Option>
Option decoding_option() {
  Option option{};
  if constexpr (requires { option.video_params.decoder; }) {
    static constexpr std::remove_pointer_t<decltype(option.video_params.decoder)> none{};
    option.video_params.decoder = &none;
  }
  return option;
}

/// Calls mtmd_helper_bitmap_init_from_buf. Returns null unless `bytes` are an image or a sound.
template <class Result, class Context, class... Options>
mtmd_bitmap* decode_bitmap(Result (*init_from_buf)(Context*, const unsigned char*, std::size_t,
                                                   Options...),
                           mtmd_context* context, std::string_view bytes) {
  const Result result = init_from_buf(context, reinterpret_cast<const unsigned char*>(bytes.data()),
                                      bytes.size(), decoding_option<Options>()...);
  if constexpr (std::is_pointer_v<Result>) {
    return result;
  } else {
    return result.bitmap;
  }
}

}  // namespace lockstep::llama
