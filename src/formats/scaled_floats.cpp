#include "formats/scaled_floats.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/float_mode.h"
#include "formats/quant.h"
#include "formats/transform.h"

namespace lockstep::formats {
namespace {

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

void multiply_in_place(std::byte* floats, std::size_t count, float factor) {
  for (std::byte* at = floats; at < floats + count * sizeof(float); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, at, sizeof value);
    value *= factor;
    std::memcpy(at, &value, sizeof value);
  }
}

void require_finite(std::string_view name, TensorType type, const std::byte* blocks,
                    std::size_t count) {
  if (!all_finite(type, blocks, count)) {
    fail(ErrorKind::invalid_file, "tensor {} has a value that is not finite", name);
  }
}

Tensor scaled_matrix(const Tensor& codes, const Tensor& scales, ScaleBlock block) {
  const Tensor matrix = retype(codes, TensorType::f32);
  Tensor result = matrix;
  result.read = [matrix, block, factors = std::make_shared<std::vector<float>>(to_floats(scales))](
                    std::size_t first, std::size_t count, std::byte* out) {
    matrix.read(first, count, out);
    const FloatMode mode;
    const std::size_t columns = matrix.columns();
    for (std::size_t row = 0; row < count; ++row) {
      const float* next =
          factors->data() + (first + row) / block.rows * blocks_in(columns, block.columns);
      for (std::size_t column = 0; column < columns; column += block.columns) {
        multiply_in_place(out + (row * columns + column) * sizeof(float),
                          std::min(block.columns, columns - column), *next++);
      }
    }
    require_finite(matrix.name, TensorType::f32, out, count * columns);
  };
  return result;
}

constexpr std::size_t kMxValues = 32;   // that share a scale
constexpr std::size_t kMxBatch = 2048;  // blocks that are read at a time, into the stack

// `shape` is that of the values.
void check_mx_scales(const ByteTensor& scales, std::vector<std::size_t> shape) {
  const bool is_whole_blocks = shape.size() >= 2 && shape.back() % kMxValues == 0;
  if (is_whole_blocks) shape.back() /= kMxValues;
  if (!is_whole_blocks || scales.shape != shape) {
    fail(ErrorKind::invalid_file,
         "tensor {} has shape {}; expected one scale for each {} values of a matrix's rows",
         scales.name, scales.shape, kMxValues);
  }
}

// Calls `visit(first, count, exponents)` for runs of the `blocks` blocks that follow `start`.
template <class Visit>
void for_each_mx_batch(const ByteTensor& scales, std::size_t start, std::size_t blocks,
                       const Visit& visit) {
  std::array<std::byte, kMxBatch> exponents;
  for (std::size_t done = 0; done < blocks; done += kMxBatch) {
    const std::size_t count = std::min(kMxBatch, blocks - done);
    scales.file->read_at(scales.offset + start + done, {exponents.data(), count});
    if (std::count(exponents.begin(), exponents.begin() + count, std::byte{0xFF}) > 0) {
      fail(ErrorKind::invalid_file, "tensor {} has a value that is not finite", scales.name);
    }
    visit(done, count, exponents.data());
  }
}

// A checkpoint keeps neighbouring codes in one byte. Among the codes that share a scale, GGUF pairs
// each of the first half with one of the second.
template <std::size_t kValues>
void repack_fp4_codes(const std::byte* __restrict from, std::byte* __restrict to) {
  constexpr std::byte kLow{0x0F};
  for (std::size_t i = 0; i < kValues / 4; ++i) {
    to[2 * i] = (from[i] & kLow) | from[i + kValues / 4] << 4;
    to[2 * i + 1] = from[i] >> 4 | (from[i + kValues / 4] & ~kLow);
  }
}

Tensor mxfp4_tensor(std::string name, const ByteTensor& codes, const ByteTensor& scales) {
  constexpr std::size_t kCodeBytes = kMxValues / 2;
  if (codes.shape.size() < 3 || codes.shape.back() != kCodeBytes) {
    fail(ErrorKind::invalid_file, "tensor {} has shape {}; expected rows of blocks of {} bytes",
         codes.name, codes.shape, kCodeBytes);
  }
  Tensor result{name, TensorType::mxfp4, {codes.shape.begin(), codes.shape.end() - 1}, {}};
  result.shape.back() *= kMxValues;
  check_mx_scales(scales, result.shape);
  result.read = [name = std::move(name), codes, scales](std::size_t first, std::size_t rows,
                                                        std::byte* out) {
    const std::size_t start = first * scales.shape.back();
    const std::size_t blocks = rows * scales.shape.back();
    const auto join = [&](std::size_t done, std::size_t count, const std::byte* exponents) {
      std::array<std::byte, kMxBatch * kCodeBytes> packed;
      codes.file->read_at(codes.offset + (start + done) * kCodeBytes,
                          {packed.data(), count * kCodeBytes});
      for (std::size_t i = 0; i < count; ++i) {
        std::byte* block = out + (done + i) * (1 + kCodeBytes);
        block[0] = exponents[i];
        repack_fp4_codes<kMxValues>(&packed[i * kCodeBytes], block + 1);
      }
    };
    for_each_mx_batch(scales, start, blocks, join);
    require_finite(name, TensorType::mxfp4, out, blocks * kMxValues);
  };
  return result;
}

Tensor nvfp4_tensor(const ByteTensor& codes, const Tensor& scales) {
  constexpr std::size_t kRun = 16;  // values that share a scale
  constexpr TypeInfo kInfo = type_info(TensorType::nvfp4);
  constexpr std::size_t kRuns = kInfo.block_values / kRun;
  std::vector<std::size_t> packed_shape = scales.shape;
  if (!packed_shape.empty()) packed_shape.back() *= kRun / 2;
  if (packed_shape.size() < 2 || packed_shape != codes.shape) {
    fail(ErrorKind::invalid_file,
         "tensor {} has shape {}; expected one scale for each {} values of a matrix's rows",
         scales.name, scales.shape, kRun);
  }
  Tensor result{codes.name, TensorType::nvfp4, scales.shape, {}};
  result.shape.back() *= kRun;
  if (result.columns() % kInfo.block_values != 0) {
    fail(ErrorKind::unsupported, "tensor {} has {} columns; NVFP4 needs a multiple of {}",
         codes.name, result.columns(), kInfo.block_values);
  }
  result.read = [codes, scales](std::size_t first, std::size_t rows, std::byte* out) {
    const std::size_t runs = rows * scales.columns();
    thread_local std::vector<std::byte> stored;  // the scales, and then the codes
    stored.resize(std::max(stored.size(), runs * (1 + kRun / 2)));
    scales.read(first, rows, stored.data());
    codes.file->read_at(codes.offset + first * codes.shape.back(),
                        {stored.data() + runs, runs * kRun / 2});
    for (std::size_t run = 0; run < runs; ++run) {
      if (stored[run] > std::byte{0x80}) {
        fail(ErrorKind::invalid_file, "tensor {} has a negative scale", scales.name);
      }
      std::byte* block = out + run / kRuns * (kRuns * (1 + kRun / 2));
      block[run % kRuns] = stored[run];
      repack_fp4_codes<kRun>(&stored[runs + run * kRun / 2],
                             block + kRuns + run % kRuns * kRun / 2);
    }
  };
  return result;
}

Tensor mxfp8_tensor(const Tensor& codes, const ByteTensor& scales) {
  check_mx_scales(scales, codes.shape);
  const Tensor values = retype(codes, TensorType::f32);
  Tensor result = values;
  result.read = [values, scales](std::size_t first, std::size_t rows, std::byte* out) {
    values.read(first, rows, out);
    const FloatMode mode;
    const auto apply = [&](std::size_t done, std::size_t count, const std::byte* exponents) {
      for (std::size_t i = 0; i < count; ++i) {
        multiply_in_place(out + (done + i) * kMxValues * sizeof(float), kMxValues,
                          std::ldexp(1.0F, std::to_integer<int>(exponents[i]) - 127));
      }
    };
    for_each_mx_batch(scales, first * scales.shape.back(), rows * scales.shape.back(), apply);
    require_finite(values.name, TensorType::f32, out, rows * values.columns());
  };
  return result;
}

}  // namespace

void apply_mx_scales(Safetensors& model) {
  std::unordered_map<std::string, const ByteTensor*> bytes;
  for (const ByteTensor& tensor : model.bytes) bytes[tensor.name] = &tensor;
  std::unordered_map<std::string, const Tensor*> by_name;
  for (const Tensor& tensor : model.tensors) by_name[tensor.name] = &tensor;
  std::unordered_set<std::string> used;
  std::vector<Tensor> joined;
  const auto take_scales = [&](const std::string& codes,
                               const std::string& scales) -> const ByteTensor& {
    if (!bytes.contains(scales)) {
      fail(ErrorKind::invalid_file, "the tensor {} has no scales; expected the bytes {}", codes,
           scales);
    }
    used.insert({codes, scales});
    return *bytes[scales];
  };
  for (const ByteTensor& codes : model.bytes) {
    if (!codes.name.ends_with("_blocks")) continue;
    const std::string name = codes.name.substr(0, codes.name.rfind('_'));
    joined.push_back(mxfp4_tensor(name, codes, take_scales(codes.name, name + "_scales")));
  }
  // An FP8 tensor that is part of neither kind of pair is left for apply_fp8_scales().
  constexpr std::string_view kEnding = "_scale";
  for (const Tensor& fp8 : model.unscaled_fp8) {
    const std::string stem =
        fp8.name.ends_with(kEnding) ? fp8.name.substr(0, fp8.name.size() - kEnding.size()) : "";
    if (const std::string scales = fp8.name + std::string(kEnding); bytes.contains(scales)) {
      joined.push_back(mxfp8_tensor(fp8, take_scales(fp8.name, scales)));
    } else if (bytes.contains(stem)) {
      Tensor matrix = nvfp4_tensor(*bytes[stem], fp8);
      used.insert({stem, fp8.name});
      const auto second = by_name.find(fp8.name + "_2");
      if (second != by_name.end() && matrix.shape.size() == 2 && matrix.bytes() > 0) {
        const Tensor& scale = *second->second;
        matrix = scaled_matrix(matrix, scale, block_of_scales(matrix, scale, std::nullopt));
        used.insert(scale.name);
      }
      joined.push_back(std::move(matrix));
    }
  }
  const auto is_used = [&](const Tensor& tensor) { return used.contains(tensor.name); };
  std::erase_if(model.tensors, is_used);
  std::erase_if(model.unscaled_fp8, is_used);
  model.tensors.insert(model.tensors.end(), joined.begin(), joined.end());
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
