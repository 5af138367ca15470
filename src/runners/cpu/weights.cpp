#include "runners/cpu/weights.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "base/hash.h"
#include "formats/transform.h"
#include "os/turns.h"
#include "runners/cpu/experts/reading_room.h"

namespace lockstep::cpu {
namespace {

using kernels::kPanelRows;

constexpr std::size_t kHashedPieceBytes = std::size_t{4} << 20;

std::size_t padded_size(const formats::Tensor& tensor) {
  return kernels::round_up(tensor.rows() * tensor.columns(), kPanelRows);
}

// `rows` is the calling thread's buffer, small enough to stay in its cache between the two passes.
void load_panel(const kernels::Kernels& kernels, const formats::Tensor& tensor, std::size_t panel,
                std::vector<std::byte>& rows, std::byte* out) {
  const std::size_t row_bytes = formats::row_bytes(tensor.type, tensor.columns());
  const std::size_t count = std::min(kPanelRows, tensor.rows() - panel * kPanelRows);
  rows.resize(std::max(rows.size(), kPanelRows * row_bytes));
  tensor.read(panel * kPanelRows, count, rows.data());
  std::fill_n(rows.data() + count * row_bytes, (kPanelRows - count) * row_bytes, std::byte{});
  kernels.pack_panel(tensor.type, rows.data(), tensor.columns(), out);
}

// A page goes to the memory node of the thread that first touches it. Unlike binding memory to
// nodes, that follows any policy that the user has set, and still works when a node is full.
void touch_by_node(std::span<std::byte> bytes, const std::deque<Matrix>& matrices,
                   ThreadPool& pool) {
  constexpr std::ptrdiff_t small_page = 4096;  // in case the system gives no huge ones
  const std::vector<std::byte*> pages = pages_by_node(bytes, matrices, pool.nodes());
  pool.for_each(pages.size(), [&](std::size_t i, int) {
    const auto size =
        std::min<std::ptrdiff_t>(kHugePageBytes, bytes.data() + bytes.size() - pages[i]);
    for (std::ptrdiff_t at = 0; at < size; at += small_page) pages[i][at] = {};
  });
}

}  // namespace

std::vector<std::byte*> pages_by_node(std::span<std::byte> bytes,
                                      const std::deque<Matrix>& matrices, int nodes) {
  std::vector<std::pair<std::size_t, std::byte*>> placed;
  auto matrix = matrices.begin();
  const auto size = [&] { return matrix->bytes(); };
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  for (std::size_t at = -address % kHugePageBytes; at < bytes.size(); at += kHugePageBytes) {
    std::byte* page = bytes.data() + at;
    while (matrix->stored != nullptr || page >= matrix->data + size()) ++matrix;
    const bool is_large = size() >= 2 * kHugePageBytes * nodes;
    placed.emplace_back(
        is_large ? (page - matrix->data) * nodes / size() : (address + at) / kHugePageBytes % nodes,
        page);
  }
  std::ranges::sort(placed);
  std::vector<std::byte*> pages;
  pages.reserve(placed.size());
  for (const auto& [node, page] : placed) pages.push_back(page);
  return pages;
}

const Matrix& Weights::add(const model::Linear& linear, Home home) {
  static constexpr Matrix absent;
  return linear.weight ? add_to_slot(linear, home) : absent;
}

const Normaliser& Weights::add(const model::Norm& norm) {
  static constexpr Normaliser absent;
  return norm.weight ? add_to_slot(norm) : absent;
}

const Matrix& Weights::add_to_slot(const model::Linear& linear, Home home) {
  if (const auto known = shared_.find(linear.identity); known != shared_.end()) {
    return *known->second;
  }
  const formats::Tensor& tensor = linear.weight;
  Matrix& matrix = matrices_.emplace_back(
      Matrix{.type = tensor.type,
             .rows = tensor ? tensor.rows() : 0,
             .columns = tensor.columns(),
             .panel_bytes = kernels::panel_bytes(tensor.type, tensor.columns()),
             .scale = linear.scale,
             .factors = factors_.add(linear)});
  if (home == Home::file && tensor) {
    matrix.stored = &stored_.emplace_back(tensor);
    matrix_sources_.emplace_back();
  } else {
    matrix_sources_.push_back(tensor);
    matrix_bytes_ += matrix.bytes();
  }
  add_vector(linear.bias, matrix.bias);
  if (linear.identity != 0) shared_[linear.identity] = &matrix;
  return matrix;
}

const Normaliser& Weights::add_to_slot(const model::Norm& norm) {
  Normaliser& normaliser =
      normalisers_.emplace_back(Normaliser{.width = norm.weight ? norm.weight.columns() : 0,
                                           .centre = norm.kind == model::NormKind::layer,
                                           .epsilon = norm.epsilon});
  add_vector(norm.weight, normaliser.weight);
  add_vector(norm.bias, normaliser.bias);
  return normaliser;
}

const Vector& Weights::add(const formats::Tensor& tensor) {
  add_vector(tensor, vectors_.emplace_back());
  return vectors_.back();
}

void Weights::add_vector(const formats::Tensor& tensor, Vector& target) {
  if (!tensor) return;
  vector_sources_.emplace_back(tensor, &target);
  vector_floats_ += padded_size(tensor);
}

void Weights::load(const kernels::Kernels& kernels, ThreadPool& pool,
                   const std::function<void(double)>& on_progress) {
  memory_ = Memory(bytes());
  struct Panel {
    const formats::Tensor* tensor;
    std::size_t index;
    std::byte* out;
  };
  // Batches are large so that two threads seldom wait on the same huge page being cleared.
  const std::ptrdiff_t batch_bytes = (std::ptrdiff_t{16} << 20) * pool.size();
  std::vector<Panel> batch;
  std::vector<std::vector<std::byte>> buffers(pool.size());
  std::byte* next = memory_.data();
  const auto load_batch = [&] {
    if (pool.nodes() > 1 && !batch.empty()) {
      const ThreadPool::Lease lease(pool);
      touch_by_node({batch.front().out, next}, matrices_, pool);
    }
    for_each_in_turns(pool, batch.size(), [&](std::size_t i, int thread) {
      load_panel(kernels, *batch[i].tensor, batch[i].index, buffers[thread], batch[i].out);
    });
    batch.clear();
    if (on_progress) on_progress(static_cast<double>(next - memory_.data()) / matrix_bytes_);
  };
  for (std::size_t i = 0; i < matrices_.size(); ++i) {
    if (matrices_[i].stored != nullptr) continue;
    matrices_[i].data = next;
    for (std::size_t panel = 0; panel < matrices_[i].panels(); ++panel) {
      if (!batch.empty() && next - batch.front().out >= batch_bytes) load_batch();
      batch.push_back({&matrix_sources_[i], panel, next});
      next += matrices_[i].panel_bytes;
    }
  }
  load_vectors();
  load_batch();
  factors_.load(kernels, pool);
  matrix_sources_.clear();
  vector_sources_.clear();
}

void Weights::load_vectors() {
  auto* next = reinterpret_cast<float*>(memory_.data() + matrix_bytes_);
  for (const auto& [tensor, target] : vector_sources_) {
    const std::vector<float> values = formats::to_floats(tensor);
    std::copy(values.begin(), values.end(), next);
    target->values = next;
    next += padded_size(tensor);
  }
}

std::vector<std::uint64_t> Weights::hash_pieces(ThreadPool& pool) const {
  std::vector<std::uint64_t> parts(kernels::divide_up(bytes(), kHashedPieceBytes));
  for_each_in_turns(pool, parts.size(), [&](std::size_t i, int) {
    const std::size_t at = i * kHashedPieceBytes;
    parts[i] = hash_bytes({memory_.data() + at, std::min(kHashedPieceBytes, bytes() - at)});
  });
  return parts;
}

// Each piece is put together as it would lie in memory with all the matrices there.
std::vector<std::uint64_t> Weights::hash_pieces_with_stored(const kernels::Kernels& kernels,
                                                            ThreadPool& pool,
                                                            bool reads_uncached) const {
  std::vector<std::size_t> starts = {0};  // of each matrix, of the vectors, and the end
  std::size_t overhang = 0;               // of a panel that lies in two pieces
  std::size_t largest_read = 0;
  for (const Matrix& matrix : matrices_) {
    starts.push_back(starts.back() + matrix.bytes());
    if (matrix.stored == nullptr) continue;
    overhang = std::max(overhang, matrix.panel_bytes);
    largest_read = std::max(largest_read, ReadingRoom::piece_bytes(matrix));
  }
  starts.push_back(starts.back() + bytes() - matrix_bytes_);

  const std::size_t room_bytes = ReadingRoom::bytes(largest_read);
  std::vector<Memory> buffers(pool.size());
  std::vector<std::optional<ReadingRoom>> rooms(pool.size());
  std::vector<std::uint64_t> parts(kernels::divide_up(starts.back(), kHashedPieceBytes));
  for_each_in_turns(pool, parts.size(), [&](std::size_t part, int thread) {
    Memory& buffer = buffers[thread];
    std::optional<ReadingRoom>& room = rooms[thread];
    if (!room) {
      buffer = Memory(room_bytes + kHashedPieceBytes + 2 * overhang);
      room.emplace(buffer.data(), largest_read, reads_uncached);
    }
    std::byte* piece = buffer.data() + room_bytes + overhang;
    const std::size_t begin = part * kHashedPieceBytes;
    const std::size_t end = std::min(begin + kHashedPieceBytes, starts.back());
    for (std::size_t i = std::ranges::upper_bound(starts, begin) - starts.begin() - 1;
         starts[i] < end; ++i) {
      const std::size_t from = std::max(begin, starts[i]) - starts[i];
      const std::size_t to = std::min(end, starts[i + 1]) - starts[i];
      std::byte* out = piece + (starts[i] + from - begin);
      if (i == matrices_.size() || matrices_[i].stored == nullptr) {
        const std::byte* data =
            i < matrices_.size() ? matrices_[i].data : memory_.data() + matrix_bytes_;
        std::copy(data + from, data + to, out);
        continue;
      }
      const std::size_t size = matrices_[i].panel_bytes;
      room->read(kernels, matrices_[i], from / size, kernels::divide_up(to, size) - from / size,
                 out - from % size);
    }
    parts[part] = hash_bytes({piece, end - begin});
  });
  return parts;
}

std::uint64_t Weights::hash(const kernels::Kernels& kernels, ThreadPool& pool,
                            bool reads_uncached) const {
  std::vector<std::uint64_t> parts =
      stored_.empty() ? hash_pieces(pool) : hash_pieces_with_stored(kernels, pool, reads_uncached);
  for (const Matrix& matrix : matrices_) {
    parts.insert(parts.end(), {static_cast<std::uint64_t>(matrix.type), matrix.rows});
    if (matrix.scale != 1) parts.push_back(std::bit_cast<std::uint32_t>(matrix.scale));
  }
  for (const Normaliser& norm : normalisers_) {
    parts.insert(parts.end(),
                 {norm.width, norm.centre, std::bit_cast<std::uint32_t>(norm.epsilon)});
  }
  return hash_bytes(std::as_bytes(std::span(parts)));
}

}  // namespace lockstep::cpu
