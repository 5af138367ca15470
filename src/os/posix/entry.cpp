// The entries of a folder on Unix systems, where the standard library does all that is needed.

#include "os/entry.h"

#include <cerrno>

#include "os/file.h"

namespace lockstep {
namespace {

void fail_if(const std::error_code& error, std::string_view action,
             const std::filesystem::path& path) {
  if (!error) return;
  errno = error.value();
  fail_with_errno(action, path);
}

}  // namespace

bool is_entry_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == name.npos;
}

bool is_link(const std::filesystem::path& path) {
  std::error_code absent;
  return is_symlink(path, absent);
}

std::filesystem::path link_target(const std::filesystem::path& link) {
  std::error_code error;
  const std::filesystem::path target = read_symlink(link, error);
  fail_if(error, "follow", link);
  return real_entry(link.parent_path() / target);
}

bool try_make_link(const std::filesystem::path& target, const std::filesystem::path& link) {
  std::error_code error;
  create_symlink(target, link, error);
  return !error;
}

std::filesystem::path real_path(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::path real = absolute(path, error);
  if (!error) real = weakly_canonical(real, error);
  fail_if(error, "follow", path);
  return real;
}

std::filesystem::path real_entry(const std::filesystem::path& path) {
  return real_path(path.has_parent_path() ? path.parent_path() : ".") / path.filename();
}

bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
  std::error_code absent;
  return equivalent(one, other, absent);
}

void remove_entry(const std::filesystem::path& path) {
  std::error_code error;
  remove(path, error);
  fail_if(error, "remove", path);
}

std::optional<FileFacts> find_facts(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_time_type written = last_write_time(path, error);
  if (error) return std::nullopt;
  const std::uint64_t bytes = file_size(path, error);
  return FileFacts{written, error ? 0 : bytes, /*is_regular=*/!error};
}

void try_set_written(const std::filesystem::path& path, std::filesystem::file_time_type time) {
  std::error_code ignored;
  last_write_time(path, time, ignored);
}

void create_private_folder(const std::filesystem::path& folder) {
  std::error_code error;
  // libc++ does not report that it has made a folder whose name ends in a slash.
  if (create_directories(folder.has_filename() ? folder : folder.parent_path(), error)) {
    permissions(folder, std::filesystem::perms::owner_all, error);
  }
  fail_if(error, "make the folder", folder);
}

}  // namespace lockstep
