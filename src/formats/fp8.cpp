#include "formats/fp8.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/float_mode.h"
#include "formats/half.h"
#include "formats/quant.h"
#include "formats/transform.h"

namespace lockstep::formats {
namespace {

// E4M3 has the bits of the top of an F16, with an exponent bias that is 8 less and no infinity.
constexpr std::array<float, 256> kE4m3Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code) {
    const int magnitude = code & 0x7F;
    values[code] = magnitude == 0x7F ? std::numeric_limits<float>::quiet_NaN()
                                     : f16_to_float((code & 0x80) << 8 | magnitude << 7) * 256;
  }
  return values;
}();

bool is_activation_scale(std::string_view name) {
  constexpr std::string_view kEndings[] = {".input_scale", ".input_scale_ub", ".activation_scale",
                                           ".q_scale",     ".k_scale",        ".v_scale",
                                           ".kv_scale",    ".prob_scale"};
  return std::any_of(std::begin(kEndings), std::end(kEndings),
                     [&](std::string_view ending) { return name.ends_with(ending); });
}

std::size_t blocks_in(std::size_t size, std::size_t block) { return (size + block - 1) / block; }

ScaleBlock block_of_scales(const Tensor& matrix, const Tensor& scales,
                           std::optional<ScaleBlock> block) {
  using Shape = std::vector<std::size_t>;
  const std::size_t rows = matrix.rows();
  const std::size_t columns = matrix.columns();
  if (block &&
      scales.shape == Shape{blocks_in(rows, block->rows), blocks_in(columns, block->columns)}) {
    return *block;
  }
  if (scales.rows() * scales.columns() == 1) return {rows, columns};
  if (scales.shape == Shape{rows, 1} || scales.shape == Shape{rows}) return {1, columns};
  fail(ErrorKind::invalid_file,
       "tensor {} has shape {}; for a matrix of shape {}, expected one scale, or one for each {}",
       scales.name, scales.shape, matrix.shape,
       block ? fmt::format("row or block of {} by {}", block->rows, block->columns) : "row");
}

Tensor scaled_matrix(const Tensor& matrix, const Tensor& scales, ScaleBlock block) {
  Tensor result = matrix;
  result.read = [matrix, block, factors = std::make_shared<std::vector<float>>(to_floats(scales))](
                    std::size_t first, std::size_t count, std::byte* out) {
    matrix.read(first, count, out);
    const FloatMode mode;
    const std::size_t columns = matrix.columns();
    std::byte* at = out;
    for (std::size_t row = first; row < first + count; ++row) {
      const float* next = factors->data() + row / block.rows * blocks_in(columns, block.columns);
      for (std::size_t column = 0; column < columns; column += block.columns) {
        const float factor = *next++;
        const std::size_t width = std::min(block.columns, columns - column);
        for (std::size_t i = 0; i < width; ++i, at += sizeof(float)) {
          float value = 0;
          std::memcpy(&value, at, sizeof value);
          value *= factor;
          std::memcpy(at, &value, sizeof value);
        }
      }
    }
    if (!all_finite(TensorType::f32, out, count * columns)) {
      fail(ErrorKind::invalid_file, "tensor {} has a value that is not finite", matrix.name);
    }
  };
  return result;
}

}  // namespace

void attach_fp8_to_file(Tensor& tensor, std::shared_ptr<const File> file, std::uint64_t offset) {
  tensor.read = [file = std::move(file), offset, columns = tensor.columns()](
                    std::size_t first, std::size_t count, std::byte* out) {
    // The codes go into the last quarter of `out`, where no value overwrites one that is unread.
    const std::size_t size = count * columns;
    std::byte* codes = out + 3 * size;
    file->read_at(offset + first * columns, {codes, size});
    for (std::size_t i = 0; i < size; ++i) {
      const float value = kE4m3Values[static_cast<std::size_t>(codes[i])];
      std::memcpy(out + i * sizeof value, &value, sizeof value);
    }
  };
}

void apply_fp8_scales(Safetensors& model, std::optional<ScaleBlock> block) {
  std::unordered_map<std::string, Tensor*> by_name;
  for (Tensor& tensor : model.tensors) by_name[tensor.name] = &tensor;
  std::unordered_set<std::string> used;
  for (const Tensor& matrix : model.unscaled_fp8) {
    if (matrix.shape.size() != 2 || matrix.bytes() == 0) continue;
    auto scales = by_name.find(matrix.name + "_scale_inv");
    if (scales == by_name.end()) scales = by_name.find(matrix.name + "_scale");
    if (scales == by_name.end()) {
      fail(ErrorKind::invalid_file,
           "the FP8 tensor {0} has no scales; expected {0}_scale or {0}_scale_inv", matrix.name);
    }
    const Tensor& factors = *scales->second;
    *by_name.at(matrix.name) =
        scaled_matrix(matrix, factors, block_of_scales(matrix, factors, block));
    used.insert(factors.name);
  }
  std::erase_if(model.tensors, [&](const Tensor& tensor) {
    return used.contains(tensor.name) || is_activation_scale(tensor.name);
  });
}

}  // namespace lockstep::formats
