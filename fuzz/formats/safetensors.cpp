// Seed it with tests/fixtures/formats.
#include "formats/safetensors.h"

#include "formats/transform.h"
#include "lockstep/error.h"
#include "scratch_file.h"

namespace lockstep::formats {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto& path = scratch_file(data, size);
  try {
    if (size > 1 && data[0] == '{' && data[1] != 0) read_safetensors_index(path);
    for (const Tensor& tensor : read_safetensors(path).tensors) {
      to_floats(tensor.shape.size() == 2 ? transpose(tensor) : tensor);
    }
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::formats
