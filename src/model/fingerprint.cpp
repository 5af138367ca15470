#include "model/fingerprint.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "formats/scattered_reads.h"
#include "os/memory.h"
#include "os/turns.h"

namespace lockstep::model {
namespace {

/// A tensor is read in pieces of about this size, which stay in a core's cache.
constexpr std::size_t kFingerprintPieceBytes = std::size_t{256} << 10;
/// Without the system's cache nothing reads ahead, so this many are read at once.
constexpr std::size_t kUncachedPieces = 8;
/// The most rows of a stack of matrices that share a hash. They are read by panels of this many.
constexpr std::size_t kMostRowsInRun = 32;

/// What a thread needs to read pieces.
struct PieceBuffers {
  std::vector<std::byte> rows;
  Memory passage;  // see UncachedReads
  formats::HeldSource source;
};

std::size_t run_rows_of(std::size_t matrix_rows) { return std::gcd(matrix_rows, kMostRowsInRun); }

std::uint64_t hash_row(const std::byte* row, std::size_t bytes) {
  return hash_bytes({row, bytes}) | 1;
}

/// The keys of the architecture, such as "llama.rope.freq_base", in the order of their names.
std::uint64_t hash_architecture_keys(const formats::Metadata& metadata) {
  const std::string prefix = metadata.find<std::string>("general.architecture").value_or("") + ".";
  std::map<std::string_view, std::string_view> keys;
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with(prefix)) keys[key] = value.encoded;
  }
  std::uint64_t hash = 0;
  for (const auto& [key, value] : keys) hash = hash_text(value, hash_text(key, hash));
  return hash;
}

}  // namespace

class Fingerprint::CheckedTensor {
 public:
  CheckedTensor(Tensor tensor, std::string file)
      : tensor_(std::move(tensor)),
        file_(std::move(file)),
        row_bytes_(formats::row_bytes(tensor_.type, tensor_.columns())),
        run_rows_(tensor_.shape.size() == 3 ? run_rows_of(tensor_.shape[1]) : 1),
        piece_rows_(
            (kFingerprintPieceBytes / std::max<std::size_t>(row_bytes_ * run_rows_, 1) + 1) *
            run_rows_) {}

  const std::string& name() const { return tensor_.name; }
  std::size_t pieces() const { return (tensor_.rows() + piece_rows_ - 1) / piece_rows_; }
  /// Of a tensor that has been read in part, this counts nothing.
  std::size_t untouched_bytes() {
    const std::lock_guard lock(mutex_);
    return hashes_.empty() ? tensor_.bytes() : 0;
  }
  /// Whether a read has failed since the last call.
  bool take_failure() { return has_failed_.exchange(false); }

  void read(std::size_t first, std::size_t count, std::byte* out) {
    if (has_runs_) return read_runs(first, count, out);
    const std::span<std::atomic<std::uint64_t>> known = hashes().subspan(first, count);
    try {
      tensor_.read(first, count, out);
    } catch (const Error& error) {
      const bool was_read = count > 0 && known.front() != kUnread;
      if (!was_read || error.kind() == ErrorKind::out_of_memory) throw;
      fail_as_changed(error.what());
    }
    for (std::size_t row = 0; row < count; ++row) {
      const std::uint64_t hash = hash_row(out + row * row_bytes_, row_bytes_);
      const std::uint64_t before = known[row].load(std::memory_order_relaxed);
      if (before == kUnread) {
        known[row].store(hash, std::memory_order_relaxed);
      } else if (before != hash) {
        fail_as_changed(fmt::format("row {} of tensor {} differs", first + row, tensor_.name));
      }
    }
  }

  bool has_read(std::size_t piece) {
    const auto is_known = [](const std::atomic<std::uint64_t>& hash) { return hash != kUnread; };
    return std::ranges::all_of(hashes().subspan(piece * piece_rows_, rows_in(piece)), is_known);
  }

  /// Without the cache, it also reads the rest of kUncachedPieces.
  void read_piece(std::size_t piece, bool uncached, PieceBuffers& buffers) {
    const std::size_t first = piece * piece_rows_;
    const std::size_t rows =
        std::min((uncached ? kUncachedPieces : 1) * piece_rows_, tensor_.rows() - first);
    buffers.rows.resize(std::max(buffers.rows.size(), rows * row_bytes_));
    if (uncached && buffers.passage.size() == 0) {
      buffers.passage = Memory(2 * kUncachedPieces * kFingerprintPieceBytes);
    }
    const UncachedReads reads({buffers.passage.data(), buffers.passage.size()});
    const formats::ScatteredReads scattered(buffers.source);
    read(first, rows, buffers.rows.data());
  }

  /// Once every row has been read.
  std::uint64_t digest(std::uint64_t seed) {
    const std::uint64_t form[] = {static_cast<std::uint64_t>(tensor_.type), tensor_.columns()};
    seed = hash_bytes(std::as_bytes(std::span(form)), hash_text(tensor_.name, seed));
    return hash_bytes(std::as_bytes(hashes()), seed);
  }

  /// After digest(), and while nothing reads: keeps one hash for each run of rows.
  void join_runs() {
    if (run_rows_ == 1) return;
    std::vector<std::atomic<std::uint64_t>> runs(tensor_.rows() / run_rows_);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      runs[i].store(hash_bytes(std::as_bytes(std::span(hashes_).subspan(i * run_rows_, run_rows_))),
                    std::memory_order_relaxed);
    }
    hashes_ = std::move(runs);
    has_runs_ = true;
  }

 private:
  static constexpr std::uint64_t kUnread = 0;  // A row's hash is made odd.

  void read_runs(std::size_t first, std::size_t count, std::byte* out) {
    if (first % run_rows_ == 0 && count % run_rows_ == 0) return read_whole_runs(first, count, out);
    const std::size_t skipped = first % run_rows_;
    const std::size_t rows = (skipped + count + run_rows_ - 1) / run_rows_ * run_rows_;
    std::vector<std::byte> whole(rows * row_bytes_);
    read_whole_runs(first - skipped, rows, whole.data());
    std::copy_n(whole.data() + skipped * row_bytes_, count * row_bytes_, out);
  }

  void read_whole_runs(std::size_t first, std::size_t count, std::byte* out) {
    try {
      tensor_.read(first, count, out);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;
      fail_as_changed(error.what());
    }
    std::array<std::uint64_t, kMostRowsInRun> all{};
    const std::span<std::uint64_t> rows = std::span(all).first(run_rows_);
    for (std::size_t row = first; row < first + count; row += run_rows_) {
      for (std::uint64_t& hash : rows) {
        hash = hash_row(out, row_bytes_);
        out += row_bytes_;
      }
      if (hashes_[row / run_rows_].load(std::memory_order_relaxed) !=
          hash_bytes(std::as_bytes(rows))) {
        fail_as_changed(fmt::format("rows {} to {} of tensor {} differ", row, row + run_rows_ - 1,
                                    tensor_.name));
      }
    }
  }

  /// Allocated on first use, since inspecting a model reads none of its large tensors.
  std::span<std::atomic<std::uint64_t>> hashes() {
    const std::lock_guard lock(mutex_);
    if (hashes_.empty()) hashes_ = std::vector<std::atomic<std::uint64_t>>(tensor_.rows());
    return hashes_;
  }

  std::size_t rows_in(std::size_t piece) const {
    return std::min(piece_rows_, tensor_.rows() - piece * piece_rows_);
  }

  [[noreturn]] void fail_as_changed(std::string_view detail) {
    has_failed_ = true;
    fail(ErrorKind::io,
         "the model {} has changed or failed since it was loaded ({}); load it again. To replace a "
         "model that is in use, rename the new file to its name",
         file_, detail);
  }

  const Tensor tensor_;
  const std::string file_;
  const std::size_t row_bytes_;
  const std::size_t run_rows_;
  const std::size_t piece_rows_;
  bool has_runs_ = false;  // whose hashes have taken the place of the rows'
  std::atomic<bool> has_failed_ = false;
  std::mutex mutex_;
  std::vector<std::atomic<std::uint64_t>> hashes_;
};

Fingerprint::Fingerprint(ModelFile& file)
    : files_(file.files), digest_(hash_architecture_keys(file.metadata)), stamps_(files_) {
  for (Tensor& tensor : file.tensors) {
    const auto checked = std::make_shared<CheckedTensor>(tensor, file.metadata.source());
    tensor.read = std::bind_front(&CheckedTensor::read, checked);
    loading_.push_back(checked);
  }
  std::ranges::sort(loading_, {}, &CheckedTensor::name);
}

std::size_t Fingerprint::bytes_for_stacked_matrix(std::size_t rows) {
  return rows / run_rows_of(rows) * sizeof(std::uint64_t);
}

// One tensor is finished before the next begins, so the hashes of all the experts' rows are never
// held together.
void Fingerprint::seal(ThreadPool& pool, const std::function<void(double)>& on_progress,
                       bool reads_uncached) {
  reads_uncached_ = reads_uncached;
  const std::size_t stride = reads_uncached ? kUncachedPieces : 1;
  std::size_t total = 0;
  for (const auto& tensor : loading_) total += tensor->untouched_bytes();
  std::vector<PieceBuffers> buffers(pool.size());
  std::vector<std::size_t> unread;
  std::size_t done = 0;
  for (const auto& tensor : loading_) {
    const std::size_t bytes = tensor->untouched_bytes();
    unread.clear();
    for (std::size_t piece = 0; piece < tensor->pieces(); ++piece) {
      if (tensor->has_read(piece)) continue;
      unread.push_back(piece);
      piece += stride - 1;
    }
    for_each_in_turns(pool, unread.size(), [&](std::size_t i, int thread) {
      tensor->read_piece(unread[i], reads_uncached, buffers[thread]);
    });
    digest_ = tensor->digest(digest_);
    tensor->join_runs();
    done += bytes;
    if (on_progress && bytes > 0) on_progress(static_cast<double>(done) / total);
  }
  stamps_.check_unchanged();
  readable_.assign(loading_.begin(), loading_.end());
  loading_.clear();
}

void Fingerprint::check() {
  const std::lock_guard lock(mutex_);
  std::erase_if(readable_, [](const auto& tensor) { return tensor.expired(); });
  std::vector<std::shared_ptr<CheckedTensor>> tensors;
  bool has_failed = false;
  for (const auto& readable : readable_) {
    if (auto tensor = readable.lock()) {
      has_failed |= tensor->take_failure();
      tensors.push_back(std::move(tensor));
    }
  }
  if (FileStamps now(files_); has_failed || now != stamps_) {
    failure_.reset();
    PieceBuffers buffers;
    const std::size_t stride = reads_uncached_ ? kUncachedPieces : 1;
    try {
      for (const auto& tensor : tensors) {
        for (std::size_t i = 0; i < tensor->pieces(); i += stride) {
          tensor->read_piece(i, reads_uncached_, buffers);
        }
      }
    } catch (const Error& error) {
      failure_ = error;
    }
    stamps_ = std::move(now);
  }
  if (failure_) throw Error(*failure_);
}

}  // namespace lockstep::model
