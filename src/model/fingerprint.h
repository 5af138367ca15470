// Identifies a model by its bytes, and notices when its files change under it.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "lockstep/error.h"
#include "model/model_file.h"
#include "os/file.h"
#include "os/thread_pool.h"

namespace lockstep::model {

/// Remembers which bytes a model was loaded from.
///
/// Most weights are copied into memory once, but the embedding table stays in its file and is read
/// a row at a time. Someone may overwrite that file while the model runs. So every row of every
/// tensor is hashed when it is first read, and a later read that gives other bytes throws an `io`
/// Error. Nothing is ever computed from a changed file, whatever its timestamps say. The same
/// hashes make up the model's digest. A mixture's experts may stay in the file too. Their rows are
/// many and are read together, so after the load one hash stands for a run of them.
class Fingerprint {
 public:
  /// Makes the file's tensors check their rows. It reads nothing.
  explicit Fingerprint(ModelFile& file);

  /// The memory that it keeps after seal() for one matrix of a stack, such as an expert's.
  static std::size_t bytes_for_stacked_matrix(std::size_t rows);

  /// Ends the load, by reading the rows that nothing has read yet. It throws if a file was written
  /// to during the load. From here on, a tensor's hashes are kept only while it can still be read.
  /// `on_progress` is told the share of those rows' bytes that it has read, and may throw.
  /// `reads_uncached` is for a file that is larger than memory, and holds for check() too.
  void seal(ThreadPool& pool, const std::function<void(double)>& on_progress = {},
            bool reads_uncached = false);

  /// After seal(): a hash of the tensors and of the architecture's keys. It is the same on every
  /// machine and in every release, because saved results hold it.
  std::uint64_t digest() const { return digest_; }

  /// After seal(): throws if a tensor that can still be read has changed. That costs one look at
  /// each file's size and time, unless they have changed. Any thread may call it.
  void check();

 private:
  class CheckedTensor;

  std::vector<std::filesystem::path> files_;
  std::uint64_t digest_ = 0;
  bool reads_uncached_ = false;
  std::vector<std::shared_ptr<CheckedTensor>> loading_;  // by name, until seal()
  std::vector<std::weak_ptr<CheckedTensor>> readable_;   // after it

  std::mutex mutex_;
  FileStamps stamps_;             // when the tensors were last compared
  std::optional<Error> failure_;  // of that comparison
};

}  // namespace lockstep::model
