// The Hugging Face cache on disk: its layout, and whether a snapshot in it is complete.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/log.h"

namespace lockstep::hub {

/// Whether the hub allows this `owner/name`. Such a name is safe in a path and in a URL.
bool is_repository_name(std::string_view name);

/// The repositories that have a folder in the cache.
std::vector<std::string> cached_repositories(const std::filesystem::path& cache);

/// The files under `snapshot` whose blobs exist, relative to it and in order.
std::vector<std::string> snapshot_files(const std::filesystem::path& snapshot);

/// The shards that the index in `snapshot` names.
std::vector<std::string> indexed_shards(const std::filesystem::path& snapshot);

/// The `files` of a Selection with any shards that their index names, or none if one is absent.
/// A damaged index is logged at the level `complaints`.
std::vector<std::string> whole_files(const std::filesystem::path& snapshot,
                                     std::vector<std::string> files,
                                     LogLevel complaints = LogLevel::warning);

/// Throws the `io` Error for a failure of std::filesystem.
[[noreturn]] void fail_in_cache(const std::filesystem::filesystem_error& error);

/// One repository's part of the cache:
///
///     models--owner--name/blobs/<etag>
///     models--owner--name/snapshots/<commit>/<file>   a relative link to a blob, or the file
///     models--owner--name/refs/main                   holds a commit
///     models--owner--name/.no_exist/<commit>/<file>   empty; the commit has no such file
///     models--owner--name/trees/<commit>.json         the commit's files, from huggingface_hub
///     models--owner--name/.drafter/<commit>           Lockstep's own; see offer_drafter()
///     .locks/models--owner--name/<etag>.lock
///     .locks/models--owner--name/repository.lock      Lockstep's own
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, std::string_view repository);

  const std::filesystem::path& folder() const { return folder_; }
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
  /// Downloads share this lock, and a removal takes it alone.
  std::filesystem::path whole_lock() const { return lock("repository"); }

  /// The main branch's snapshot, then earlier ones from the newest. Fetching one file moves the
  /// branch, and must not lose the others that were fetched before.
  std::vector<std::filesystem::path> snapshots() const;

  /// Whether release 0.1.0 fetched this snapshot, and with it every settings file that it knew of.
  bool was_pulled_whole(const std::string& commit) const;

  void create_folders() const;
  /// Where no link can be made, the blob itself moves into the snapshot, as in huggingface_hub.
  void link(std::string_view commit, std::string_view file, std::string_view etag) const;
  /// The different files of this name that the snapshots hold in place of a link to a blob.
  std::vector<std::filesystem::path> plain_copies(std::string_view file) const;
  void set_main(std::string_view commit) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

/// The settings files that a snapshot of a safetensors model lacks. Other tools share the cache and
/// fetch only what they need: transformers never fetches modules.json, which holds an embedder's
/// pooling. So a missing file may still be in the repository, unless the cache records that it is
/// not.
struct SnapshotGaps {
  std::vector<std::string> files;
  bool are_certain = false;    // the repository is known to have them, and not only suspected to
  bool hides_pooling = false;  // modules.json is among them, and may well exist
  /// Apart from `files`, a model with towers lacks one of kProcessorFiles. It runs text without.
  bool lacks_processor = false;
};

SnapshotGaps find_gaps(const RepositoryCache& cache, const std::string& commit);

/// Records which settings files a commit does not have, given all the files that it has.
void record_absent_files(const RepositoryCache& cache, const std::string& commit,
                         const std::vector<std::string>& files);

/// Records a commit's files if a drafter is among them, so that the first load that wants it knows
/// of it without asking the hub.
void offer_drafter(const std::filesystem::path& snapshot, const std::vector<std::string>& files);
/// The files that were recorded so, or none.
std::vector<std::string> read_drafter_offer(const std::filesystem::path& snapshot);
/// Throws if the cache may not be written to, where a failed download would be tried at every load.
void check_drafter_offer_can_end(const std::filesystem::path& snapshot);
void end_drafter_offer(const std::filesystem::path& snapshot);

/// Reports gaps that cannot be filled, for this `reason`. It throws if they are certain, or if they
/// hide the pooling of a model that was saved as an embedder. Otherwise it warns.
void report_gaps(const std::filesystem::path& snapshot, const SnapshotGaps& gaps,
                 std::string_view reason);

}  // namespace lockstep::hub
