// Writes a GGUF file, converting its tensors on several threads as it goes.

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/gguf.h"
#include "formats/gguf_layout.h"
#include "os/file.h"
#include "os/thread_pool.h"

namespace lockstep::formats {
namespace {

constexpr std::size_t kMaxWrittenNameBytes = 63;  // llama.cpp refuses longer tensor names

template <class T>
void put_number(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put_text(std::string& out, std::string_view text) {
  put_number<std::uint64_t>(out, text.size());
  out += text;
}

void check_writable(std::span<const Tensor> tensors) {
  std::set<std::string_view> names;
  for (const Tensor& tensor : tensors) {
    const auto refuse = [&](std::string_view reason) {
      fail(ErrorKind::invalid_argument, "cannot write tensor {} to GGUF: {}", tensor.name, reason);
    };
    if (tensor.name.empty() || tensor.name.size() > kMaxWrittenNameBytes) {
      refuse(fmt::format("a name takes 1 to {} bytes", kMaxWrittenNameBytes));
    }
    if (tensor.shape.size() > kMaxGgufDimensions) {
      refuse(fmt::format("it has more than {} dimensions", kMaxGgufDimensions));
    }
    if (!names.insert(tensor.name).second) refuse("another has the same name");
  }
}

std::string encode_header(const Metadata& metadata, std::span<const Tensor> tensors,
                          std::uint64_t alignment) {
  std::string out(kGgufMagic);
  put_number<std::uint32_t>(out, 3);
  put_number<std::uint64_t>(out, tensors.size());
  put_number<std::uint64_t>(out, metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    put_text(out, key);
    if (value.is_array) put_number(out, ValueType::array);
    put_number(out, value.type);
    if (value.is_array) put_number(out, value.count);
    out += value.encoded;
  }
  std::uint64_t offset = 0;
  for (const Tensor& tensor : tensors) {
    put_text(out, tensor.name);
    put_number<std::uint32_t>(out, tensor.shape.size());
    std::for_each(tensor.shape.rbegin(), tensor.shape.rend(),
                  [&](std::uint64_t size) { put_number(out, size); });
    put_number(out, tensor.type);
    put_number(out, offset);
    offset += align_up(tensor.bytes(), alignment);
  }
  out.resize(align_up(out.size(), alignment));
  return out;
}

class TensorStream {
 public:
  TensorStream(AtomicFile& file, const WriteOptions& options, std::uint64_t total_bytes)
      : file_(file),
        progress_(options.progress),
        pool_(options.threads),
        total_bytes_(total_bytes) {}

  void write(const Tensor& tensor, std::uint64_t alignment) {
    constexpr std::size_t kBatchBytes = 4 << 20;
    constexpr std::size_t kTaskRows = 32;
    if (tensor.bytes() == 0) return;
    const std::size_t bytes = row_bytes(tensor.type, tensor.columns());
    const std::size_t batch = kBatchBytes / bytes + 1;
    for (std::size_t first = 0; first < tensor.rows(); first += batch) {
      const std::size_t rows = std::min(batch, tensor.rows() - first);
      buffer_.resize(rows * bytes);
      pool_.for_each((rows + kTaskRows - 1) / kTaskRows, [&](std::size_t task, int) {
        const std::size_t row = task * kTaskRows;
        tensor.read(first + row, std::min(kTaskRows, rows - row), buffer_.data() + row * bytes);
      });
      file_.write(buffer_);
      done_bytes_ += buffer_.size();
      if (progress_ && !progress_(done_bytes_, total_bytes_)) {
        fail(ErrorKind::cancelled, "writing was cancelled at tensor {}", tensor.name);
      }
    }
    buffer_.assign(align_up(tensor.bytes(), alignment) - tensor.bytes(), std::byte{0});
    file_.write(buffer_);
  }

 private:
  AtomicFile& file_;
  const WriteProgress& progress_;
  ThreadPool pool_;
  std::vector<std::byte> buffer_;
  std::uint64_t done_bytes_ = 0;
  std::uint64_t total_bytes_;
};

}  // namespace

void write_gguf(const std::filesystem::path& path, const Metadata& metadata,
                std::span<const Tensor> tensors, const WriteOptions& options) {
  check_writable(tensors);
  const std::uint64_t alignment = gguf_alignment(metadata);
  std::uint64_t total_bytes = 0;
  for (const Tensor& tensor : tensors) total_bytes += tensor.bytes();

  AtomicFile file(path);
  const std::string header = encode_header(metadata, tensors, alignment);
  file.write(std::as_bytes(std::span(header)));
  TensorStream stream(file, options, total_bytes);
  for (const Tensor& tensor : tensors) stream.write(tensor, alignment);
  file.commit();
}

}  // namespace lockstep::formats
