// The repositories that are on this machine, in the cache or in a folder of models, and their
// files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::hub {

struct Snapshot {
  std::filesystem::path folder;
  std::vector<std::string> files;  // relative to the folder
};

struct LocalRepository {
  enum class Form {
    cached,  // in the cache's layout
    folder,  // a folder with a model's files
    file,    // one GGUF model that lies directly in the folder of models
  };

  std::string name;
  Form form = Form::cached;
  std::filesystem::path root;       // the cache, or the folder of models
  std::filesystem::path folder;     // for Form::file, the root
  std::vector<std::string> shards;  // for Form::file

  /// From the newest. Only the cache can have more than one.
  std::vector<Snapshot> snapshots() const;
};

/// The files that lie directly in a folder of models, hidden and unfinished ones included.
Snapshot loose_files_in(const std::filesystem::path& root);

/// Those in the cache at `root`. It reads no more than their names.
std::vector<LocalRepository> repositories_in_cache(const std::filesystem::path& root);
/// Those in a folder of models, which may have the cache's layout too.
std::vector<LocalRepository> repositories_in_folder(const std::filesystem::path& root);

}  // namespace lockstep::hub
