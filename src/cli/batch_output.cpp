#include "cli/batch_output.h"

#include <fstream>

#include "base/error.h"
#include "base/file.h"
#include "cli/output.h"

namespace lockstep::cli {
namespace {

constexpr std::string_view kOverwriteAdvice = "give another -o, or --overwrite to start again";

/// Whether an unfinished last line is what a crash leaves: the start of a result, or the zeros of
/// a file whose length reached the disk before its bytes did.
bool is_torn_result(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('\0') + 1);
  return kBatchResultStart.starts_with(text.substr(0, kBatchResultStart.size()));
}

}  // namespace

BatchOutput::BatchOutput(std::string path, Existing existing, std::span<const BatchLine> lines)
    : path_(std::move(path)) {
  if (path_ == "-") return;
  if (std::filesystem::exists(path_) && !std::filesystem::is_regular_file(path_)) {
    fail(ErrorKind::invalid_file, "{} is not a regular file; -o - writes to standard output",
         path_);
  }
  file_.emplace(path_);
  if (!lock_.emplace(path_).try_lock()) {
    fail(ErrorKind::io, "another batch is writing to {}", path_);
  }
  if (existing == Existing::overwrite) return;
  try {
    read_earlier_results(lines);
  } catch (const Error& error) {
    fail(error.kind(), "cannot resume: {}; {}", error.what(), kOverwriteAdvice);
  }
}

void BatchOutput::read_earlier_results(std::span<const BatchLine> lines) {
  std::ifstream stream(path_, std::ios::binary);
  for (std::string text; std::getline(stream, text);) {
    if (stream.eof() && is_torn_result(text)) return;
    const std::string source = fmt::format("line {} of {}", results_ + 1, path_);
    const StoredResult stored = read_stored_result(text, source);
    if (results_ == lines.size()) {
      fail(ErrorKind::invalid_file, "{} has more results than the input's {}", path_, lines.size());
    }
    if (stored.line_hash != lines[results_].hash) {
      fail(ErrorKind::invalid_file, "{} answers another request than {} of the input", source,
           lines[results_].place());
    }
    earlier_stamp_ = stored.stamp;
    earlier_bytes_ += text.size() + 1;
    ++results_;
    failures_ += stored.failed ? 1 : 0;
  }
  if (!stream.eof()) fail_with_errno("read", path_);
}

BatchStamp BatchOutput::start(const BatchStamp& fresh) {
  if (earlier_stamp_ && earlier_stamp_->settings != fresh.settings) {
    fail(ErrorKind::invalid_file,
         "cannot resume: {} was written with another model, or with flags that change the answers; "
         "{}",
         path_, kOverwriteAdvice);
  }
  if (file_) file_->truncate(earlier_bytes_);
  return earlier_stamp_.value_or(fresh);
}

void BatchOutput::append(const BatchResult& result) {
  file_ ? file_->append(std::as_bytes(std::span(result.text))) : print(result.text);
  ++results_;
  failures_ += result.error ? 1 : 0;
}

void BatchOutput::sync() {
  if (file_) file_->sync();
}

}  // namespace lockstep::cli
