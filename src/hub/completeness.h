// Whether a cached snapshot has all the small files that decide a model's results.
//
// Other tools share the cache and fetch only what they need. transformers, for one, never fetches
// modules.json, which holds an embedder's pooling. So a file that a snapshot lacks may still be in
// the repository, unless the cache records that it is not.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hub/cache.h"

namespace lockstep::hub {

/// The settings files that a snapshot of a safetensors model lacks.
struct SnapshotGaps {
  std::vector<std::string> files;
  bool are_certain = false;  // the repository is known to have them, and not only suspected to
};

SnapshotGaps find_gaps(const RepositoryCache& cache, const std::string& commit);

/// Records which settings files a commit does not have, given all the files that it has.
void record_absent_files(const RepositoryCache& cache, const std::string& commit,
                         const std::vector<std::string>& files);

/// For gaps that cannot be filled, for this `reason`. It throws if they are certain, or if they
/// leave an embedder's pooling unknown. Otherwise it warns.
void report_gaps(const std::filesystem::path& snapshot, const SnapshotGaps& gaps,
                 std::string_view reason);

}  // namespace lockstep::hub
