// Any weights are either refused, or encoded as finite blocks.
#include <cstdlib>
#include <cstring>
#include <vector>

#include "formats/quant.h"
#include "lockstep/error.h"

namespace lockstep::formats {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size <= sizeof(float)) return 0;
  const TensorType type = kTensorTypes[data[0] % std::size(kTensorTypes)].type;
  std::vector<float> values(256);
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&values[i], data + 1 + i % ((size - 1) / sizeof(float)) * sizeof(float),
                sizeof(float));
  }
  std::vector<std::byte> blocks(row_bytes(type, values.size()));
  try {
    quantise(type, values, blocks.data());
    if (!all_finite(type, blocks.data(), values.size())) std::abort();
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::formats
