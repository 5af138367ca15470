#include "os/shared_file.h"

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

void link_or_move(const std::filesystem::path& target, const std::filesystem::path& link) {
  std::error_code error;
  create_symlink(target.lexically_relative(link.parent_path()), link, error);
  if (error) rename(target, link);
}

}  // namespace lockstep
