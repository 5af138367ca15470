#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::hub {

/// Whether the hub allows this `owner/name`. Such a name is safe in a path and in a URL.
bool is_repository_name(std::string_view name);

/// The repositories that have a folder in the cache.
std::vector<std::string> cached_repositories(const std::filesystem::path& cache);

/// The files under `snapshot` whose blobs exist, relative to it and in order.
std::vector<std::string> snapshot_files(const std::filesystem::path& snapshot);

/// One repository's part of the cache:
///
///     models--owner--name/blobs/<etag>
///     models--owner--name/snapshots/<commit>/<file>   a relative link to a blob
///     models--owner--name/refs/main                   holds a commit
///     models--owner--name/.no_exist/<commit>/<file>   empty; the commit has no such file
///     models--owner--name/trees/<commit>.json         the commit's files, from huggingface_hub
///     .locks/models--owner--name/<etag>.lock
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, std::string_view repository);

  std::filesystem::path blob(std::string_view etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path snapshot(std::string_view commit) const {
    return folder_ / "snapshots" / commit;
  }
  std::filesystem::path absence(std::string_view commit, std::string_view file) const {
    return folder_ / ".no_exist" / commit / file;
  }
  std::filesystem::path listing(const std::string& commit) const {
    return folder_ / "trees" / (commit + ".json");
  }
  std::filesystem::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }

  /// The main branch's snapshot, then earlier ones from the newest. Fetching one file moves the
  /// branch, and must not lose the others that were fetched before.
  std::vector<std::filesystem::path> snapshots() const;

  void create_folders() const;
  void link(std::string_view commit, std::string_view file, std::string_view etag) const;
  void set_main(std::string_view commit) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace lockstep::hub
