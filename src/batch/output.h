// The file of a batch's results, which a later run resumes from.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "batch/format.h"
#include "os/shared_file.h"

namespace lockstep::batch {

/// A batch's results, in the order of its lines. The file is also the record of how far the batch
/// has come, so whatever ends the process, no second file can disagree with it.
///
/// New results are appended. One that replaces an earlier run's failure goes into a copy of the
/// file, which then takes the file's name.
class BatchOutput {
 public:
  enum class Existing { resume, overwrite };

  /// Locks the file, and checks that the results in it answer the first of `lines`. It changes
  /// nothing in the file. For "-", results go to `print`.
  BatchOutput(std::string path, Existing existing, std::span<const BatchLine> lines,
              std::function<void(std::string_view)> print);

  /// Those of the results in the file, in order and without repeats. A file that was begun in an
  /// older format can have more than one.
  const std::vector<BatchStamp>& earlier_stamps() const { return earlier_stamps_; }
  /// The indices of the lines that had no final result when the file was opened, ascending.
  const std::vector<std::size_t>& lines_to_do() const { return lines_to_do_; }

  /// Removes what follows the last whole result. Call it before store().
  void start();
  /// Takes the result for each of lines_to_do() in turn.
  void store(BatchResult result);
  /// Puts all that was stored on the disk.
  void sync();

  bool is_file() const { return file_.has_value(); }
  /// Both count the earlier runs' final results too.
  std::size_t results() const { return results_; }
  std::size_t failures() const { return failures_; }

 private:
  /// Where a result that is not final lies in the file, with its line end.
  struct StaleResult {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };

  void open_and_lock();
  void read_earlier_results(std::span<const BatchLine> lines);
  void add_earlier_result(std::string_view text, std::span<const BatchLine> lines);
  void write_replacements();

  std::string path_;
  std::function<void(std::string_view)> print_;
  std::unique_ptr<FileLock> lock_;
  std::optional<ResumableFile> file_;
  std::vector<BatchStamp> earlier_stamps_;
  std::vector<std::size_t> lines_to_do_;
  std::uint64_t earlier_bytes_ = 0;
  std::size_t results_ = 0;
  std::size_t failures_ = 0;

  std::deque<StaleResult> stale_;
  std::vector<std::string> replacements_;  // for the first of `stale_`, and not yet written
  std::size_t replacement_bytes_ = 0;
  std::chrono::steady_clock::time_point first_replacement_;
};

/// Throws the Error for an output that this run cannot add to, with advice on what to do.
[[noreturn]] void fail_to_resume(std::string_view reason);

}  // namespace lockstep::batch
