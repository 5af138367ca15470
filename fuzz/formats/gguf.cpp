// Seed it with tests/fixtures/formats.
#include "formats/gguf.h"

#include "formats/transform.h"
#include "lockstep/error.h"
#include "scratch_file.h"

namespace lockstep::formats {
namespace {

void decode_values(const Metadata& metadata) {
  for (const auto& [key, value] : metadata.entries()) {
    if (value.type == ValueType::string) {
      metadata.get_array<std::string>(key);
    } else if (value.type == ValueType::boolean) {
      metadata.get_array<bool>(key);
    } else if (value.type != ValueType::array) {
      metadata.get_array<double>(key);
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto& path = scratch_file(data, size);
  try {
    decode_values(read_gguf_metadata(path));
    for (const Tensor& tensor : read_gguf(path).tensors) to_floats(tensor);
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::formats
