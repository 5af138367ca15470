#include "hub/repository.h"

#include <algorithm>

#include "base/strings.h"
#include "hub/cache.h"
#include "hub/selection.h"
#include "os/file.h"

namespace lockstep::hub {
namespace {

bool is_hidden(std::string_view path) { return path.starts_with('.') || contains(path, "/."); }

bool holds_model_files(const std::filesystem::path& folder) {
  return std::ranges::any_of(list_folder(folder), [](const std::filesystem::path& path) {
    return path.filename() == "config.json" || ascii_lower(path.extension().string()) == ".gguf";
  });
}

// aria2 gives a file its full size at once, and keeps a second file beside it until it is done.
void drop_hidden_and_unfinished(Snapshot& snapshot) {
  std::erase_if(snapshot.files, [&](const std::string& file) {
    std::error_code too_long;
    return is_hidden(file) || exists(snapshot.folder / (file + ".aria2"), too_long);
  });
}

}  // namespace

std::vector<Snapshot> LocalRepository::snapshots() const {
  if (form == Form::file) return {Snapshot{folder, shards}};
  if (form == Form::folder) {
    Snapshot only{folder, snapshot_files(folder)};
    drop_hidden_and_unfinished(only);
    return {std::move(only)};
  }
  std::vector<Snapshot> all;
  for (const std::filesystem::path& path : RepositoryCache(root, name).snapshots()) {
    all.push_back({path, snapshot_files(path)});
  }
  return all;
}

Snapshot loose_files_in(const std::filesystem::path& root) {
  Snapshot loose{root};
  for (const std::filesystem::path& path : list_folder(root)) {
    std::error_code unreadable;
    if (is_regular_file(path, unreadable)) loose.files.push_back(path.filename().string());
  }
  return loose;
}

std::vector<LocalRepository> repositories_in_cache(const std::filesystem::path& root) {
  std::vector<LocalRepository> found;
  for (const std::string& name : cached_repositories(root)) {
    found.push_back({.name = name, .root = root, .folder = RepositoryCache(root, name).folder()});
  }
  return found;
}

std::vector<LocalRepository> repositories_in_folder(const std::filesystem::path& root) {
  std::vector<LocalRepository> found = repositories_in_cache(root);
  const auto add_folder = [&](const std::filesystem::path& folder) {
    const std::string name = folder.lexically_relative(root).generic_string();
    if (is_hidden(name) || !holds_model_files(folder)) return false;
    found.push_back({name, LocalRepository::Form::folder, root, folder});
    return true;
  };
  for (const std::filesystem::path& path : list_folder(root)) {
    std::error_code unreadable;
    if (is_regular_file(path, unreadable) || add_folder(path)) continue;
    std::ranges::for_each(list_folder(path), add_folder);
  }
  Snapshot loose = loose_files_in(root);
  drop_hidden_and_unfinished(loose);
  for (GgufModel& model : gguf_models(loose.files)) {
    const bool is_taken = std::ranges::count(found, model.stem, &LocalRepository::name) > 0;
    found.push_back({is_taken ? model.files.front() : model.stem, LocalRepository::Form::file, root,
                     root, std::move(model.files)});
  }
  return found;
}

}  // namespace lockstep::hub
