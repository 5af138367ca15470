#include "hub/removal.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "formats/safetensors.h"
#include "hub/cache.h"
#include "hub/drafters.h"
#include "hub/selection.h"
#include "os/entry.h"
#include "os/file.h"
#include "os/shared_file.h"

namespace lockstep::hub {
namespace {

using Paths = std::set<std::filesystem::path>;

// Deleting a file below a linked folder would delete it wherever that folder really is.
void check_no_linked_folder(const std::filesystem::path& file, const std::filesystem::path& root) {
  std::filesystem::path folder = root;
  for (const std::filesystem::path& part : file.lexically_relative(root).parent_path()) {
    if (!is_link(folder /= part)) continue;
    fail(ErrorKind::invalid_argument,
         "{} is a link to {}, and nothing is deleted through a link; delete the model there",
         folder.string(), link_target(folder).string());
  }
}

// Other tools lock only the blob that they are fetching. Lockstep also locks the repository, which
// covers the moments between two files.
void lock_out_downloads(const LocalRepository& repository, std::optional<FileLock>& lock) {
  const std::filesystem::path own = RepositoryCache(repository.root, repository.name).whole_lock();
  create_directories(own.parent_path());
  const auto is_free = [&](const std::filesystem::path& path) {
    return path == own || path.extension() != ".lock" || FileLock(path).try_lock();
  };
  if (!lock.emplace(own).try_lock() ||
      !std::ranges::all_of(list_folder(own.parent_path()), is_free)) {
    fail(ErrorKind::io, "{} is being downloaded; stop that, or let it finish, and try again",
         repository.name);
  }
}

// What a repository has beside its weights, such as its README and its tokenizer's other forms.
bool is_accessory(const std::filesystem::path& file) {
  constexpr std::string_view kExtensions[] = {"",       ".md",  ".txt", ".json", ".jinja",
                                              ".model", ".png", ".jpg", ".jpeg", ".gif",
                                              ".svg",   ".pdf", ".py",  ".yaml", ".sig"};
  return std::ranges::count(kExtensions, ascii_lower(file.extension().string())) > 0;
}

// Such as pytorch_model.bin, onnx/model.onnx or an adapter. A GGUF file holds its own settings.
bool may_need_settings(const std::filesystem::path& file) {
  return !is_accessory(file) && ascii_lower(file.extension().string()) != ".gguf";
}

// The model's files in one snapshot. An earlier revision of a folder may have other shards.
std::vector<std::string> own_files(const Snapshot& snapshot, std::vector<std::string> files,
                                   bool with_projector, bool with_drafters) {
  if (std::ranges::count(files, "config.json") > 0) {
    const std::vector<std::string> here =
        whole_files(snapshot.folder, safetensors_files(snapshot.files));
    files.insert(files.end(), here.begin(), here.end());
  }
  std::vector<std::string> own;
  for (const std::string& file : snapshot.files) {
    if (std::ranges::count(files, file) > 0 || (with_projector && is_projector_file(file)) ||
        (with_drafters && is_drafter_file(file))) {
      own.push_back(file);
    }
  }
  // Weights in another format would be of no use without the settings and the tokenizer.
  const auto stays_and_needs_them = [&](const std::string& file) {
    return may_need_settings(file) && std::ranges::count(own, file) == 0;
  };
  if (std::ranges::any_of(snapshot.files, stays_and_needs_them)) {
    const std::vector<std::string> settings = settings_files(own);
    std::erase_if(own, [&](const auto& file) { return std::ranges::count(settings, file) > 0; });
  }
  return own;
}

std::vector<std::filesystem::path> files_to_delete(const LocalRepository& repository,
                                                   const std::vector<std::string>& files,
                                                   bool is_last) {
  std::vector<std::filesystem::path> doomed;
  std::vector<std::filesystem::path> others;
  for (const Snapshot& snapshot : repository.snapshots()) {
    const std::vector<std::string> own = own_files(
        snapshot, files, is_last, is_last && repository.form == LocalRepository::Form::cached);
    for (const std::string& file : snapshot.files) {
      (std::ranges::count(own, file) > 0 ? doomed : others).push_back(snapshot.folder / file);
    }
  }
  // In a user's own folder, these may be notes.
  if (repository.form == LocalRepository::Form::cached &&
      std::ranges::all_of(others, is_accessory)) {
    doomed.insert(doomed.end(), others.begin(), others.end());
  }
  return doomed;
}

// Each entry that a link leads to or through, with one such link. It leaves out `doomed` links.
std::map<std::filesystem::path, std::filesystem::path> linked_entries(
    std::span<const LocalRepository> all, const Paths& doomed) {
  std::map<std::filesystem::path, std::filesystem::path> linked;
  for (const LocalRepository& repository : all) {
    const bool is_file = repository.form == LocalRepository::Form::file;
    for (const std::string& name :
         is_file ? repository.shards : snapshot_files(repository.folder)) {
      const std::filesystem::path file = repository.folder / name;
      if (!is_link(file) || doomed.contains(real_entry(file))) continue;
      // The links end, since they lead to a regular file.
      for (std::filesystem::path link = file; is_link(link);) {
        linked.emplace(link = link_target(link), file);
      }
    }
  }
  return linked;
}

// Both paths are real ones, so no folder between them is a link.
void remove_empty_folders_above(const std::filesystem::path& file,
                                const std::filesystem::path& stop) {
  for (std::filesystem::path folder = file.parent_path();
       folder != stop && list_folder(folder).empty(); folder = folder.parent_path()) {
    remove_entry(folder);
  }
}

// A link is removed, and not followed.
void remove_tree(const std::filesystem::path& path) {
  if (!is_link(path)) std::ranges::for_each(list_folder(path), remove_tree);
  remove_entry(path);
}

// The caller reports the model's size, which would otherwise pass for space that is now free.
void warn_that_target_stays(const std::filesystem::path& target) {
  notify(LogLevel::warning, "only a link is removed; {} stays", target.string());
}

// Snapshots stay while the repository does, even empty, since its refs name them.
void tidy_cache(const LocalRepository& repository, const Paths& deleted) {
  const std::filesystem::path snapshots = real_path(repository.folder) / "snapshots";
  for (const std::filesystem::path& file : deleted) {
    if (!exists(file.parent_path())) continue;
    remove_empty_folders_above(file, snapshots / *file.lexically_relative(snapshots).begin());
  }
  if (snapshot_files(snapshots).empty() && list_folder(repository.folder / "blobs").empty()) {
    remove_tree(repository.folder);
  }
}

}  // namespace

void delete_model(const LocalRepository& repository, const std::vector<std::string>& files,
                  bool is_last, std::span<const LocalRepository> all) {
  const bool is_cached = repository.form == LocalRepository::Form::cached;
  std::optional<FileLock> lock;
  if (is_cached) lock_out_downloads(repository, lock);
  if (is_last && repository.form != LocalRepository::Form::file && is_link(repository.folder)) {
    check_no_linked_folder(repository.folder, repository.root);
    const std::filesystem::path target = link_target(repository.folder);
    remove_entry(repository.folder);
    return warn_that_target_stays(target);
  }

  const std::filesystem::path blobs = repository.folder / "blobs";
  if (is_cached) check_no_linked_folder(blobs / "blob", repository.root);
  Paths doomed;
  Paths doomed_blobs;
  Paths targets_that_stay;
  for (const std::filesystem::path& file : files_to_delete(repository, files, is_last)) {
    check_no_linked_folder(file, repository.root);
    doomed.insert(real_entry(file));
    if (!is_link(file)) continue;
    const bool is_blob = is_cached && link_target(file).parent_path() == real_entry(blobs);
    (is_blob ? doomed_blobs : targets_that_stay).insert(link_target(file));
  }
  for (const auto& [entry, link] : linked_entries(all, doomed)) {
    doomed_blobs.erase(entry);
    if (!doomed.contains(entry)) continue;
    fail(ErrorKind::invalid_argument, "{} is a link to {}; remove that one first", link.string(),
         entry.string());
  }

  // The blobs go last, so that an interruption leaves no link without its blob.
  for (const Paths* paths : {&doomed, &doomed_blobs}) {
    for (const std::filesystem::path& path : *paths) remove_entry(path);
  }
  for (const std::filesystem::path& target : targets_that_stay) {
    if (!doomed.contains(target)) warn_that_target_stays(target);
  }
  if (is_cached) return tidy_cache(repository, doomed);
  const std::filesystem::path root = real_path(repository.root);
  for (const std::filesystem::path& file : doomed) {
    if (exists(file.parent_path())) remove_empty_folders_above(file, root);
  }
}

}  // namespace lockstep::hub
