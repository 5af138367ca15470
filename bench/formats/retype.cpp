// The processor time that loading spends on each value of a safetensors model, by target type.

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <vector>

#include "formats/quant.h"
#include "formats/safetensors.h"
#include "formats/transform.h"
#include "lockstep/error.h"

namespace lockstep::formats {
namespace {

// Reads matrices 32 rows at a time, as a runner does, for a quarter of a second.
double nanoseconds_per_value(const std::vector<Tensor>& tensors, const TypeInfo& info) {
  const std::clock_t start = std::clock();
  std::size_t values = 0;
  for (const Tensor& source : tensors) {
    if (source.shape.size() != 2 || source.columns() % info.block_values != 0) continue;
    const Tensor tensor = retype(source, info.type);
    std::vector<std::byte> rows(32 * row_bytes(info.type, tensor.columns()));
    for (std::size_t first = 0; first < tensor.rows(); first += 32) {
      tensor.read(first, std::min<std::size_t>(32, tensor.rows() - first), rows.data());
    }
    values += tensor.rows() * tensor.columns();
    if (std::clock() - start > CLOCKS_PER_SEC / 4) break;
  }
  return 1e9 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / values;
}

void report(const std::filesystem::path& model) {
  const std::vector<Tensor> tensors = read_safetensors(model).tensors;
  for (const TypeInfo& info : kTensorTypes) {
    if (!can_quantise(info.type)) continue;
    fmt::print("{:5} {:6.2f} ns\n", info.name, nanoseconds_per_value(tensors, info));
  }
}

}  // namespace
}  // namespace lockstep::formats

int main(int count, char** arguments) {
  if (count != 2) {
    fmt::print(stderr, "usage: bench_retype MODEL_FOLDER\n");
    return 2;
  }
  try {
    lockstep::formats::report(arguments[1]);
  } catch (const lockstep::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
