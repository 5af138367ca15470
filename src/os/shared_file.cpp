#include "os/shared_file.h"

#include <algorithm>
#include <vector>

#include "os/entry.h"
#include "os/file.h"

namespace lockstep {

ResumableFile::ResumableFile(std::filesystem::path path)
    : file_(std::move(path), Descriptor::Use::append), size_(file_.size().value_or(0)) {}

void ResumableFile::append(std::span<const std::byte> bytes) {
  file_.write(bytes);
  size_ += bytes.size();
}

void ResumableFile::truncate(std::uint64_t size) {
  file_.truncate(size);
  size_ = size;
}

void ResumableFile::finish_as(const std::filesystem::path& name) {
  sync();
  file_.rename(file_.path(), name);
}

void share_or_copy(const std::filesystem::path& file, const std::filesystem::path& name) {
  std::error_code error;
  create_hard_link(real_path(file), name, error);
  if (!error) return;
  const File original(file);
  AtomicFile copy(name);
  std::vector<std::byte> piece;
  for (std::uint64_t done = 0; done < original.size(); done += piece.size()) {
    piece.resize(std::min<std::uint64_t>(original.size() - done, 1 << 20));
    original.read_at(done, piece);
    copy.write(piece);
  }
  copy.commit();
}

}  // namespace lockstep
