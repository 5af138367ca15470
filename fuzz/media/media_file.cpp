#include <cstddef>
#include <cstdint>

#include "lockstep/error.h"
#include "lockstep/media.h"
#include "media/decode.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    if (bytes.starts_with("data:")) {
      lockstep::media::kind_of(lockstep::Media::from_data_uri(bytes).bytes());
    } else if (lockstep::media::kind_of(bytes) == lockstep::media::Kind::picture) {
      lockstep::media::decode_picture(bytes);
    } else {
      lockstep::media::decode_sound(bytes);
    }
  } catch (const lockstep::Error&) {
    return 0;
  }
  return 0;
}
