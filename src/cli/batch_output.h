#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/shared_file.h"
#include "cli/batch_result.h"

namespace lockstep::cli {

/// A batch's results, in the order of its lines. The file is also the record of how far the batch
/// has come, so whatever ends the process, no second file can disagree with it.
class BatchOutput {
 public:
  enum class Existing { resume, overwrite };

  /// Locks the file, and checks that the results in it answer the first of `lines`. It changes
  /// nothing in the file. For "-", results go to standard output.
  BatchOutput(std::string path, Existing existing, std::span<const BatchLine> lines);

  /// The stamp for further results: the earlier ones' if there are any, and otherwise `fresh`.
  /// Other settings than theirs are an error. Removes what follows the last whole result.
  BatchStamp start(const BatchStamp& fresh);

  void append(const BatchResult& result);
  void sync();

  bool is_file() const { return file_.has_value(); }
  /// Both count the earlier runs' too.
  std::size_t results() const { return results_; }
  std::size_t failures() const { return failures_; }

 private:
  void read_earlier_results(std::span<const BatchLine> lines);

  std::string path_;
  std::optional<FileLock> lock_;
  std::optional<ResumableFile> file_;
  std::optional<BatchStamp> earlier_stamp_;
  std::uint64_t earlier_bytes_ = 0;
  std::size_t results_ = 0;
  std::size_t failures_ = 0;
};

}  // namespace lockstep::cli
