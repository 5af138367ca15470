#include "model/import/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cassert>
#include <cstring>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "formats/transform.h"

namespace lockstep::model {
namespace {

Shape without_leading_ones(const Shape& shape) {
  return {std::find_if(shape.begin(), shape.end(), [](std::size_t size) { return size != 1; }),
          shape.end()};
}

/// Calls `read(run, row_in_run, count, out)` for each piece of a range that lies within one run.
template <class Read>
void read_by_runs(std::size_t run, std::size_t row_bytes, std::size_t first, std::size_t count,
                  std::byte* out, const Read& read) {
  for (const std::size_t end = first + count; first < end;) {
    const std::size_t rows = std::min(end - first, run - first % run);
    read(first / run, first % run, rows, out);
    first += rows;
    out += rows * row_bytes;
  }
}

}  // namespace

Tensor with_shape(Tensor tensor, const Shape& shape, std::string_view source) {
  if (without_leading_ones(tensor.shape) != without_leading_ones(shape)) {
    fail(ErrorKind::invalid_file, "{}: the tensor {} has shape [{}]; expected [{}]", source,
         tensor.name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
  tensor.shape = shape;
  return tensor;
}

Tensor regroup_rows(Tensor tensor, Shape shape) {
  [[maybe_unused]] const std::size_t rows = tensor.rows();
  [[maybe_unused]] const std::size_t columns = tensor.columns();
  tensor.shape = std::move(shape);
  assert(tensor.rows() == rows && tensor.columns() == columns);
  return tensor;
}

Tensor flatten_rows(const Tensor& tensor, std::size_t rows) {
  const std::size_t joined = tensor.rows() / rows;
  return {tensor.name,
          tensor.type,
          {rows, joined * tensor.columns()},
          [joined, read = tensor.read](std::size_t first, std::size_t count, std::byte* out) {
            read(first * joined, count * joined, out);
          }};
}

Tensor alternate_rows(const Tensor& tensor, std::size_t run, std::size_t parity) {
  assert(tensor.rows() % (2 * run) == 0);
  Tensor result{tensor.name, tensor.type, {tensor.rows() / 2, tensor.columns()}, {}};
  if (run == 1) {
    // Reading both kinds of row at once takes far fewer calls to the system.
    result.read = [tensor, parity](std::size_t first, std::size_t count, std::byte* out) {
      constexpr std::size_t kBatch = 32;
      const std::size_t bytes = formats::row_bytes(tensor.type, tensor.columns());
      const auto pairs = std::make_unique_for_overwrite<std::byte[]>(2 * kBatch * bytes);
      for (std::size_t done = 0; done < count; done += kBatch) {
        const std::size_t rows = std::min(kBatch, count - done);
        tensor.read(2 * (first + done), 2 * rows, pairs.get());
        for (std::size_t i = 0; i < rows; ++i) {
          out = std::copy_n(&pairs[(2 * i + parity) * bytes], bytes, out);
        }
      }
    };
    return result;
  }
  result.read = [tensor, run, parity](std::size_t first, std::size_t count, std::byte* out) {
    read_by_runs(run, formats::row_bytes(tensor.type, tensor.columns()), first, count, out,
                 [&](std::size_t index, std::size_t row, std::size_t rows, std::byte* piece) {
                   tensor.read((2 * index + parity) * run + row, rows, piece);
                 });
  };
  return result;
}

Tensor stack(std::vector<Tensor> matrices) {
  const auto parts = std::make_shared<const std::vector<Tensor>>(std::move(matrices));
  const Tensor& top = parts->front();
  for (const Tensor& part : *parts) {
    if (part.type != top.type) {
      fail(ErrorKind::unsupported, "the tensors {} and {} differ in type", top.name, part.name);
    }
  }
  Tensor result{top.name, top.type, {parts->size(), top.rows(), top.columns()}, {}};
  result.read = [parts, run = top.rows(), row_bytes = formats::row_bytes(top.type, top.columns())](
                    std::size_t first, std::size_t count, std::byte* out) {
    read_by_runs(run, row_bytes, first, count, out,
                 [&](std::size_t index, std::size_t row, std::size_t rows, std::byte* piece) {
                   (*parts)[index].read(row, rows, piece);
                 });
  };
  return result;
}

Tensor transpose_each(const Tensor& matrices) {
  std::vector<Tensor> each(matrices.shape[0]);
  for (std::size_t i = 0; i < each.size(); ++i) {
    each[i] = formats::transpose(
        regroup_rows(formats::slice_rows(matrices, i, 1), {matrices.shape[1], matrices.shape[2]}));
  }
  return stack(std::move(each));
}

std::vector<std::size_t> transposed_order(std::size_t rows, std::size_t columns, std::size_t run) {
  std::vector<std::size_t> order;
  for (std::size_t column = 0; column < columns; ++column) {
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t i = 0; i < run; ++i) order.push_back((row * columns + column) * run + i);
    }
  }
  return order;
}

std::vector<std::size_t> interleaved_order(std::size_t heads, std::size_t head_size,
                                           std::size_t rotated, std::size_t first) {
  const std::vector<std::size_t> pairs = transposed_order(2, rotated / 2, 1);
  std::vector<std::size_t> order(heads * head_size);
  std::iota(order.begin(), order.end(), std::size_t{0});
  for (std::size_t start = first; start < order.size(); start += head_size) {
    for (std::size_t i = 0; i < pairs.size(); ++i) order[start + i] = start + pairs[i];
  }
  return order;
}

Tensor permute_columns(const Tensor& tensor, std::vector<std::size_t> order) {
  assert(!formats::is_quantised(tensor.type) && order.size() == tensor.columns());
  Tensor result = tensor;
  result.read = [tensor, order = std::move(order)](std::size_t first, std::size_t count,
                                                   std::byte* out) {
    const std::size_t size = formats::type_info(tensor.type).block_bytes;
    std::vector<std::byte> row;
    tensor.read(first, count, out);
    for (std::size_t i = 0; i < count; ++i) {
      row.assign(out, out + order.size() * size);
      for (const std::size_t column : order) out = std::copy_n(&row[column * size], size, out);
    }
  };
  return result;
}

Tensor constant_vector(int size, double value) {
  return formats::make_tensor({}, shape_of(size), std::vector(size, static_cast<float>(value)));
}

Tensor map_values(const Tensor& tensor, float (*function)(float)) {
  const Tensor floats = formats::retype(tensor, formats::TensorType::f32);
  Tensor result = floats;
  result.read = [floats, function](std::size_t first, std::size_t count, std::byte* out) {
    floats.read(first, count, out);
    for (std::size_t i = 0; i < count * floats.columns(); ++i, out += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, out, sizeof value);
      value = function(value);
      std::memcpy(out, &value, sizeof value);
    }
  };
  return result;
}

}  // namespace lockstep::model
