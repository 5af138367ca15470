#include "hub/removal.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "formats/safetensors.h"
#include "hub/cache.h"
#include "hub/drafters.h"
#include "hub/pairing.h"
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

// The projectors and drafters of `model` that none of the snapshot's other models has. The names
// are as pair_drafter() takes them. A drafter in a user's own folder may be the only copy of one
// that took hours to train, and `list` shows it, so it stays.
std::set<std::string> companions_of_one(const std::string& model, const Snapshot& snapshot,
                                        bool is_cached) {
  std::vector<std::string> others;
  std::vector<std::string> kept;
  if (!safetensors_files(snapshot.files).empty()) others.emplace_back();
  for (const GgufModel& gguf : gguf_models(snapshot.files)) {
    if (is_drafter(gguf) && !holds_whole_model(snapshot.folder / gguf.files.front())) continue;
    others.push_back(gguf.files.front());
    kept.insert(kept.end(), gguf.files.begin(), gguf.files.end());
  }
  if (std::erase(others, model) == 0) return {};

  const Company company = is_cached ? Company::publisher : Company::anyone;
  const auto projector_of = [&](const std::string& one) {
    return one.empty() ? std::string() : pair_projector(one, snapshot.files, company);
  };
  const auto companions_of = [&](const std::string& one) {
    std::vector<std::string> found;
    if (is_cached) found = own_drafter_files(one, snapshot.files, company);
    if (!one.empty()) {
      std::ranges::move(own_projectors(one, snapshot.files, company), std::back_inserter(found));
    }
    return std::set<std::string>(found.begin(), found.end());
  };
  std::set<std::string> own = companions_of(model);
  for (const std::string& other : others) {
    for (const std::string& file : companions_of(other)) own.erase(file);
    kept.push_back(projector_of(other));
  }
  // Each quantisation may have come with the projector of its own type.
  if (std::string used = projector_of(model); !used.empty()) own.insert(std::move(used));
  for (const std::string& file : kept) own.erase(file);
  return own;
}

// The model's files in one snapshot. An earlier revision of a folder may have other shards.
std::vector<std::string> own_files(const Snapshot& snapshot, std::vector<std::string> files,
                                   bool is_last, bool is_cached) {
  const bool is_folder = std::ranges::count(files, "config.json") > 0;
  const std::set<std::string> companions =
      companions_of_one(is_folder ? "" : files.front(), snapshot, is_cached);
  if (is_folder) {
    const std::vector<std::string> here =
        whole_files(snapshot.folder, safetensors_files(snapshot.files));
    files.insert(files.end(), here.begin(), here.end());
  }
  std::vector<std::string> own;
  for (const std::string& file : snapshot.files) {
    const bool is_companion = is_projector_file(file) || (is_cached && is_drafter_file(file));
    if (std::ranges::count(files, file) > 0 || companions.contains(file) ||
        (is_last && is_companion)) {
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
    const std::vector<std::string> own =
        own_files(snapshot, files, is_last, repository.form == LocalRepository::Form::cached);
    for (const std::string& file : snapshot.files) {
      (std::ranges::count(own, file) > 0 ? doomed : others).push_back(snapshot.folder / file);
    }
  }
  if (repository.form == LocalRepository::Form::file) {
    // Among loose files, a projector that names no model may be anyone's.
    for (const std::string& file :
         companions_of_one(files.front(), loose_files_in(repository.root), /*is_cached=*/false)) {
      if (names_its_model(file)) doomed.push_back(repository.root / file);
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
    const std::filesystem::path& root, std::span<const LocalRepository> all, const Paths& doomed) {
  std::map<std::filesystem::path, std::filesystem::path> linked;
  const auto follow = [&](const std::filesystem::path& file) {
    if (!is_link(file) || doomed.contains(real_entry(file))) return;
    // The links end, since they lead to a regular file.
    for (std::filesystem::path link = file; is_link(link);) {
      linked.emplace(link = link_target(link), file);
    }
  };
  for (const LocalRepository& repository : all) {
    const bool is_file = repository.form == LocalRepository::Form::file;
    for (const std::string& name :
         is_file ? repository.shards : snapshot_files(repository.folder)) {
      follow(repository.folder / name);
    }
  }
  for (const std::string& name : loose_files_in(root).files) {
    if (is_projector_file(name)) follow(root / name);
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
  for (const auto& [entry, link] : linked_entries(repository.root, all, doomed)) {
    doomed_blobs.erase(entry);
    if (!doomed.contains(entry)) continue;
    if (is_projector_file(entry.filename().string())) {
      doomed.erase(entry);
      continue;
    }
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
