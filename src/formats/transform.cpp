#include "formats/transform.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/float_mode.h"
#include "formats/quant.h"
#include "formats/scattered_reads.h"

namespace lockstep::formats {
namespace {

// Room for the source rows of a conversion. A step reads one row of the embedding table for each
// token, and that fits on the stack.
class Scratch {
 public:
  explicit Scratch(std::size_t bytes) {
    if (bytes > local_.size()) heap_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
  }

  std::byte* data() { return heap_ ? heap_.get() : local_.data(); }

 private:
  alignas(std::max_align_t) std::array<std::byte, 16 << 10> local_;
  std::unique_ptr<std::byte[]> heap_;
};

// `place(i)` is the source's entry for the result's entry `i`, along the outermost dimension.
template <class Place>
Tensor gather(const Tensor& source, std::size_t entries, Place place) {
  Tensor result{.name = source.name, .type = source.type, .shape = source.shape};
  result.shape.front() = entries;
  if (source.shape.size() == 1) {
    const std::vector<float> all = to_floats(source);
    std::vector<float> chosen(entries);
    for (std::size_t i = 0; i < entries; ++i) chosen[i] = all[place(i)];
    return make_tensor(result.name, result.shape, std::move(chosen));
  }
  const std::size_t entry_rows = source.rows() / std::max<std::size_t>(source.shape.front(), 1);
  result.read = [read = source.read, place = std::move(place), entry_rows,
                 bytes = row_bytes(source.type, source.columns())](
                    std::size_t first, std::size_t count, std::byte* out) {
    const auto source_row = [&](std::size_t i) {
      return place((first + i) / entry_rows) * entry_rows + (first + i) % entry_rows;
    };
    for (std::size_t done = 0, run = 0; done < count; done += run) {
      const std::size_t start = source_row(done);
      for (run = 1; done + run < count && source_row(done + run) == start + run;) ++run;
      read(start, run, out + done * bytes);
    }
  };
  return result;
}

std::size_t outer_size(const Tensor& tensor) {
  if (tensor.shape.empty()) fail(ErrorKind::invalid_file, "tensor {} is a scalar", tensor.name);
  return tensor.shape.front();
}

// A transposed row takes a value from every row of the source, so the source is read once and
// shared by the calls that make up one pass over the result. Under ScatteredReads the reading
// threads hold it instead.
class Transposer {
 public:
  explicit Transposer(Tensor source) : source_(std::move(source)) {}

  void read(std::size_t first, std::size_t count, std::byte* out) {
    const auto held = hold(count);
    if (type_info(source_.type).block_bytes == 4) {
      copy<4>(held->data(), first, count, out);
    } else {
      copy<2>(held->data(), first, count, out);
    }
  }

 private:
  HeldSource hold(std::size_t rows) {
    const std::lock_guard lock(mutex_);
    HeldSource* const thread_holder = ScatteredReads::holder();
    HeldSource& holder = thread_holder != nullptr ? *thread_holder : held_;
    holder = shared_.lock();
    if (!holder) {
      auto bytes = std::make_shared<std::vector<std::byte>>(source_.bytes());
      source_.read(0, source_.rows(), bytes->data());
      shared_ = holder = std::move(bytes);
    }
    if (thread_holder != nullptr) return holder;
    rows_read_ += rows;
    if (rows_read_ < source_.columns()) return held_;
    rows_read_ = 0;
    return std::exchange(held_, nullptr);
  }

  template <std::size_t kBytes>
  void copy(const std::byte* from, std::size_t first, std::size_t count, std::byte* out) const {
    constexpr std::size_t kTile = 16;  // source rows at a time, so that both sides stay cached
    const std::size_t height = source_.rows();
    const std::size_t width = source_.columns();
    for (std::size_t top = 0; top < height; top += kTile) {
      const std::size_t bottom = std::min(top + kTile, height);
      for (std::size_t i = 0; i < count; ++i) {
        for (std::size_t row = top; row < bottom; ++row) {
          std::memcpy(out + (i * height + row) * kBytes, from + (row * width + first + i) * kBytes,
                      kBytes);
        }
      }
    }
  }

  Tensor source_;
  std::mutex mutex_;
  HeldSource held_;
  HeldSource::weak_type shared_;  // the source, whoever holds it
  std::size_t rows_read_ = 0;
};

}  // namespace

std::vector<float> to_floats(const Tensor& tensor) {
  std::vector<float> values(tensor.rows() * tensor.columns());
  if (values.empty()) return values;
  retype(tensor, TensorType::f32)
      .read(0, tensor.rows(), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

Tensor make_tensor(std::string name, std::vector<std::size_t> shape, std::vector<float> values) {
  Tensor tensor{.name = std::move(name), .shape = std::move(shape)};
  if (values.size() != tensor.rows() * tensor.columns()) {
    fail(ErrorKind::invalid_argument, "tensor {} has {} values; its shape needs {}", tensor.name,
         values.size(), tensor.rows() * tensor.columns());
  }
  tensor.read = [owned = std::make_shared<const std::vector<float>>(std::move(values)),
                 columns = tensor.columns()](std::size_t first, std::size_t count, std::byte* out) {
    const auto bytes = std::as_bytes(std::span(*owned).subspan(first * columns, count * columns));
    std::copy(bytes.begin(), bytes.end(), out);
  };
  return tensor;
}

Tensor slice_rows(const Tensor& tensor, std::size_t first, std::size_t count) {
  const std::size_t size = outer_size(tensor);
  if (first > size || count > size - first) {
    fail(ErrorKind::invalid_file, "tensor {} has {} rows; expected {} from row {}", tensor.name,
         size, count, first);
  }
  return gather(tensor, count, [first](std::size_t i) { return first + i; });
}

Tensor permute_rows(const Tensor& tensor, std::vector<std::size_t> order) {
  const std::size_t size = outer_size(tensor);
  for (const std::size_t row : order) {
    if (row >= size) {
      fail(ErrorKind::invalid_file, "tensor {} has {} rows, and so no row {}", tensor.name, size,
           row);
    }
  }
  const auto shared = std::make_shared<const std::vector<std::size_t>>(std::move(order));
  return gather(tensor, shared->size(), [shared](std::size_t i) { return (*shared)[i]; });
}

Tensor transpose(const Tensor& tensor) {
  if (tensor.shape.size() != 2) {
    fail(ErrorKind::invalid_file, "tensor {} has {} dimensions; expected 2", tensor.name,
         tensor.shape.size());
  }
  if (is_quantised(tensor.type) || tensor.type == TensorType::f8_e4m3) {
    return transpose(retype(tensor, TensorType::f32));
  }
  return {.name = tensor.name,
          .type = tensor.type,
          .shape = {tensor.columns(), tensor.rows()},
          .read = [transposer = std::make_shared<Transposer>(tensor)](
                      std::size_t first, std::size_t count, std::byte* out) {
            transposer->read(first, count, out);
          }};
}

Tensor retype(const Tensor& tensor, TensorType type) {
  if (type == tensor.type) return tensor;
  const TypeInfo& info = type_info(type);
  if (!can_quantise(type)) {
    fail(ErrorKind::unsupported, "tensor {}: {} can be read but not written", tensor.name,
         info.name);
  }
  if (tensor.columns() % info.block_values != 0) {
    fail(ErrorKind::invalid_argument, "tensor {} has {} columns; {} needs a multiple of {}",
         tensor.name, tensor.columns(), info.name, info.block_values);
  }
  Tensor result{.name = tensor.name, .type = type, .shape = tensor.shape};
  result.read = [source = tensor, type](std::size_t first, std::size_t count, std::byte* out) {
    constexpr std::size_t kBatchBytes = 128 << 10;  // stays in the second-level cache
    const std::size_t columns = source.columns();
    const std::size_t source_bytes = row_bytes(source.type, columns);
    if (columns == 0) return;
    const std::size_t batch = std::min(count, kBatchBytes / source_bytes + 1);
    const FloatMode mode;
    Scratch scratch(batch * source_bytes);
    for (std::size_t done = 0; done < count; done += batch) {
      const std::size_t rows = std::min(batch, count - done);
      source.read(first + done, rows, scratch.data());
      try {
        requantise(source.type, scratch.data(), rows * columns, type,
                   out + done * row_bytes(type, columns));
      } catch (const Error& error) {
        fail(error.kind(), "tensor {}: {}", source.name, error.what());
      }
    }
  };
  return result;
}

}  // namespace lockstep::formats
