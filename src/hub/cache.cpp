#include "hub/cache.h"

#include <algorithm>
#include <functional>

#include "hub/text.h"
#include "os/file.h"

namespace lockstep::hub {
namespace {

constexpr std::string_view kModelPrefix = "models--";

std::string folder_name(std::string_view repository) {
  std::string name = std::string(kModelPrefix).append(repository);
  return name.replace(name.find('/'), 1, "--");
}

// Empty unless the file holds a commit.
std::string read_ref(const std::filesystem::path& ref) {
  if (!is_regular_file(ref) || file_size(ref) > 256) return {};
  const std::string commit(trim(read_file(ref, 256)));
  return is_hex(commit, 40) ? commit : std::string();
}

}  // namespace

bool is_repository_name(std::string_view name) {
  const auto is_part = [](std::string_view part) {
    return is_word(part, "-._") && part.size() <= 96 && trim(part, "-.") == part &&
           part.find("--") == part.npos && part.find("..") == part.npos;
  };
  const std::size_t slash = name.find('/');
  return slash != name.npos && is_part(name.substr(0, slash)) && is_part(name.substr(slash + 1));
}

std::vector<std::string> cached_repositories(const std::filesystem::path& cache) {
  std::vector<std::string> repositories;
  for (const std::filesystem::path& folder : list_folder(cache)) {
    std::string name = folder.filename().string();
    const std::size_t dashes = name.find("--", kModelPrefix.size());
    if (!name.starts_with(kModelPrefix) || dashes == std::string::npos) continue;
    name.replace(dashes, 2, "/").erase(0, kModelPrefix.size());
    if (is_repository_name(name)) repositories.push_back(std::move(name));
  }
  return repositories;
}

std::vector<std::string> snapshot_files(const std::filesystem::path& snapshot) {
  std::vector<std::string> files;
  for (const std::filesystem::path& path : list_folder(snapshot)) {
    if (is_regular_file(path)) files.push_back(path.filename().string());
    if (!is_directory(symlink_status(path))) continue;
    for (const std::string& inner : snapshot_files(path)) {
      files.push_back((path.filename() / inner).string());
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

RepositoryCache::RepositoryCache(const std::filesystem::path& cache, std::string_view repository)
    : folder_(cache / folder_name(repository)),
      locks_(cache / ".locks" / folder_name(repository)) {}

std::vector<std::filesystem::path> RepositoryCache::snapshots() const {
  const std::string main = read_ref(folder_ / "refs/main");
  if (main.empty() || !is_directory(folder_ / "snapshots")) return {};
  std::vector<std::string> named;  // the main branch, and other branches and tags
  for (const std::string& ref : snapshot_files(folder_ / "refs")) {
    named.push_back(read_ref(folder_ / "refs" / ref));
  }
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> earlier;
  for (const std::filesystem::path& path : list_folder(folder_ / "snapshots")) {
    if (std::count(named.begin(), named.end(), path.filename().string()) == 0) {
      earlier.emplace_back(last_write_time(path), path);
    }
  }
  std::sort(earlier.begin(), earlier.end(), std::greater());
  std::vector<std::filesystem::path> all{snapshot(main)};
  for (auto& [time, path] : earlier) all.push_back(std::move(path));
  return all;
}

void RepositoryCache::create_folders() const {
  create_directories(folder_ / "blobs");
  create_directories(locks_);
}

void RepositoryCache::link(std::string_view commit, std::string_view file,
                           std::string_view etag) const {
  const std::filesystem::path pointer = snapshot(commit) / file;
  create_directories(pointer.parent_path());
  remove(pointer);
  std::error_code error;
  create_symlink(blob(etag).lexically_relative(pointer.parent_path()), pointer, error);
  if (error) rename(blob(etag), pointer);  // the file system has no links
}

void RepositoryCache::set_main(std::string_view commit) const {
  if (read_ref(folder_ / "refs/main") == commit) return;
  create_directories(folder_ / "refs");
  AtomicFile ref(folder_ / "refs/main");
  ref.write(std::as_bytes(std::span(commit)));
  ref.commit();
}

}  // namespace lockstep::hub
