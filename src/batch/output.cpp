#include "batch/output.h"

#include <algorithm>

#include "base/error.h"
#include "os/file.h"

namespace lockstep::batch {
namespace {

constexpr std::uint64_t kBatchPieceBytes = std::uint64_t{1} << 20;

// Writing replacements copies the whole file, so they wait until either of these is reached.
constexpr std::size_t kMaxReplacementBytes = std::size_t{64} << 20;
constexpr std::chrono::seconds kMaxReplacementAge{30};

/// Whether an unfinished last line is what a crash leaves: the start of a result, or the zeros of
/// a file whose length reached the disk before its bytes did.
bool is_torn_result(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('\0') + 1);
  return kBatchResultStart.starts_with(text.substr(0, kBatchResultStart.size()));
}

/// Gives `use` the file's bytes from `begin` up to `end`, a piece at a time.
template <class Use>
void read_in_pieces(const File& file, std::uint64_t begin, std::uint64_t end, const Use& use) {
  std::string piece;
  for (; begin < end; begin += piece.size()) {
    piece.resize(std::min(end - begin, kBatchPieceBytes));
    file.read_at(begin, std::as_writable_bytes(std::span(piece)));
    use(std::string_view(piece));
  }
}

}  // namespace

void fail_to_resume(std::string_view reason) {
  fail(ErrorKind::invalid_file, "cannot resume: {}; give another -o, or --overwrite to start again",
       reason);
}

BatchOutput::BatchOutput(std::string path, Existing existing, std::span<const BatchLine> lines,
                         std::function<void(std::string_view)> print)
    : path_(std::move(path)), print_(std::move(print)) {
  if (path_ != "-") open_and_lock();
  try {
    if (file_ && existing == Existing::resume) read_earlier_results(lines);
  } catch (const Error& error) {
    // After a failure of the machine the results may well be whole, so nobody should overwrite
    // them.
    if (error.kind() != ErrorKind::invalid_file && error.kind() != ErrorKind::unsupported) throw;
    fail_to_resume(error.what());
  }
  for (std::size_t index = results_ + stale_.size(); index < lines.size(); ++index) {
    lines_to_do_.push_back(index);
  }
}

void BatchOutput::open_and_lock() {
  if (std::filesystem::exists(path_) && !std::filesystem::is_regular_file(path_)) {
    fail(ErrorKind::invalid_file, "{} is not a regular file; -o - writes to standard output",
         path_);
  }
  file_.emplace(path_);
  auto lock = std::make_unique<FileLock>(path_);
  if (!lock->try_lock()) fail(ErrorKind::io, "another batch is writing to {}", path_);
  lock_ = std::move(lock);
}

void BatchOutput::read_earlier_results(std::span<const BatchLine> lines) {
  const File file(path_);
  std::string text;  // of the line so far
  read_in_pieces(file, 0, file.size(), [&](std::string_view piece) {
    for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos;) {
      add_earlier_result(text.append(piece.substr(0, end)), lines);
      text.clear();
      piece.remove_prefix(end + 1);
    }
    text += piece;
  });
  if (!is_torn_result(text)) add_earlier_result(text, lines);  // This throws, and says why.
}

void BatchOutput::add_earlier_result(std::string_view text, std::span<const BatchLine> lines) {
  const std::size_t index = results_ + stale_.size();
  const std::string source = fmt::format("line {} of {}", index + 1, path_);
  const StoredResult stored = read_stored_result(text, source);
  if (index == lines.size()) {
    fail(ErrorKind::invalid_file, "{} has more results than the input's {}", path_, lines.size());
  }
  const bool was_refused = stored.failed && stored.line_hash == lines[index].hash_when_refused;
  if (stored.line_hash != lines[index].hash && !was_refused) {
    fail(ErrorKind::invalid_file, "{} answers another request than {} of the input", source,
         lines[index].place());
  }
  if (std::ranges::count(earlier_stamps_, stored.stamp) == 0) {
    if (std::ranges::count(earlier_stamps_, stored.stamp.format, &BatchStamp::format) > 0) {
      fail(ErrorKind::invalid_file, "{} is from another batch than the lines before it", source);
    }
    earlier_stamps_.push_back(stored.stamp);
  }
  if (stored.is_final && !was_refused) {
    ++results_;
    failures_ += stored.failed ? 1 : 0;
  } else {
    stale_.push_back({earlier_bytes_, text.size() + 1});
    lines_to_do_.push_back(index);
  }
  earlier_bytes_ += text.size() + 1;
}

void BatchOutput::start() {
  if (file_) file_->truncate(earlier_bytes_);
}

void BatchOutput::store(BatchResult result) {
  if (stale_.empty()) {
    file_ ? file_->append(std::as_bytes(std::span(result.text))) : print_(result.text);
  } else {
    const auto now = std::chrono::steady_clock::now();
    if (replacements_.empty()) first_replacement_ = now;
    replacement_bytes_ += result.text.size();
    replacements_.push_back(std::move(result.text));
    if (replacements_.size() == stale_.size() || replacement_bytes_ >= kMaxReplacementBytes ||
        now - first_replacement_ >= kMaxReplacementAge) {
      write_replacements();
    }
  }
  ++results_;
  failures_ += result.error ? 1 : 0;
}

void BatchOutput::write_replacements() {
  // They are taken first, so that sync() does not write them again after a failure here.
  const std::vector<std::string> replacements = std::exchange(replacements_, {});
  replacement_bytes_ = 0;
  const File old(path_);
  AtomicFile copy(path_);
  std::uint64_t written = 0;
  const auto write = [&](std::string_view bytes) {
    copy.write(std::as_bytes(std::span(bytes)));
    written += bytes.size();
  };
  std::uint64_t read = 0;
  for (const std::string& text : replacements) {
    read_in_pieces(old, read, stale_.front().offset, write);
    write(text);
    read = stale_.front().offset + stale_.front().bytes;
    stale_.pop_front();
  }
  for (StaleResult& later : stale_) later.offset = later.offset - read + written;
  read_in_pieces(old, read, old.size(), write);
  copy.commit();
  open_and_lock();
}

void BatchOutput::sync() {
  if (!replacements_.empty()) write_replacements();
  if (file_) file_->sync();
}

}  // namespace lockstep::batch
