#include "model/fingerprint.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/hash.h"
#include "os/turns.h"

namespace lockstep::model {
namespace {

/// A tensor is read in pieces of about this size, which stay in a core's cache.
constexpr std::size_t kFingerprintPieceBytes = std::size_t{256} << 10;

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
        piece_rows_(kFingerprintPieceBytes / std::max<std::size_t>(row_bytes_, 1) + 1) {}

  const std::string& name() const { return tensor_.name; }
  std::size_t pieces() const { return (tensor_.rows() + piece_rows_ - 1) / piece_rows_; }
  /// Whether a read has failed since the last call.
  bool take_failure() { return has_failed_.exchange(false); }

  void read(std::size_t first, std::size_t count, std::byte* out) {
    const std::span<std::atomic<std::uint64_t>> known = hashes().subspan(first, count);
    try {
      tensor_.read(first, count, out);
    } catch (const Error& error) {
      const bool was_read = count > 0 && known.front() != kUnread;
      if (!was_read || error.kind() == ErrorKind::out_of_memory) throw;
      fail_as_changed(error.what());
    }
    for (std::size_t row = 0; row < count; ++row) {
      const std::uint64_t hash = hash_bytes({out + row * row_bytes_, row_bytes_}) | 1;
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

  void read_piece(std::size_t piece, std::vector<std::byte>& buffer) {
    buffer.resize(std::max(buffer.size(), rows_in(piece) * row_bytes_));
    read(piece * piece_rows_, rows_in(piece), buffer.data());
  }

  /// Once every row has been read.
  std::uint64_t digest(std::uint64_t seed) {
    const std::uint64_t form[] = {static_cast<std::uint64_t>(tensor_.type), tensor_.columns()};
    seed = hash_bytes(std::as_bytes(std::span(form)), hash_text(tensor_.name, seed));
    return hash_bytes(std::as_bytes(hashes()), seed);
  }

 private:
  static constexpr std::uint64_t kUnread = 0;  // A row's hash is made odd.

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
  const std::size_t piece_rows_;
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

void Fingerprint::seal(ThreadPool& pool) {
  std::vector<std::pair<CheckedTensor*, std::size_t>> unread;
  for (const auto& tensor : loading_) {
    for (std::size_t piece = 0; piece < tensor->pieces(); ++piece) {
      if (!tensor->has_read(piece)) unread.emplace_back(tensor.get(), piece);
    }
  }
  std::vector<std::vector<std::byte>> buffers(pool.size());
  for_each_in_turns(pool, unread.size(), [&](std::size_t i, int thread) {
    unread[i].first->read_piece(unread[i].second, buffers[thread]);
  });

  stamps_.check_unchanged();
  for (const auto& tensor : loading_) digest_ = tensor->digest(digest_);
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
    std::vector<std::byte> buffer;
    try {
      for (const auto& tensor : tensors) {
        for (std::size_t i = 0; i < tensor->pieces(); ++i) tensor->read_piece(i, buffer);
      }
    } catch (const Error& error) {
      failure_ = error;
    }
    stamps_ = std::move(now);
  }
  if (failure_) throw Error(*failure_);
}

}  // namespace lockstep::model
