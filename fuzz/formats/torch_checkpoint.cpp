// A PyTorch checkpoint is refused with an Error, or all its tensors lie within it.
#include "formats/torch_checkpoint.h"

#include "formats/transform.h"
#include "lockstep/error.h"
#include "scratch_file.h"

namespace lockstep::formats {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    for (const Tensor& tensor : read_torch_checkpoint(scratch_file(data, size)).tensors) {
      to_floats(tensor);
    }
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::formats
