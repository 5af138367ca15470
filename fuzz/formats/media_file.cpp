#include "formats/media_file.h"

#include <cstddef>
#include <cstdint>

#include "lockstep/error.h"
#include "lockstep/media.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    const bool is_uri = bytes.starts_with("data:");
    lockstep::formats::inspect_media(is_uri ? lockstep::Media::from_data_uri(bytes).bytes()
                                            : bytes);
  } catch (const lockstep::Error&) {
    return 0;
  }
  return 0;
}
