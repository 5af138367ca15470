#include "hub/cache.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/optional_work.h"
#include "formats/json_file.h"
#include "formats/safetensors.h"
#include "hub/drafters.h"
#include "hub/selection.h"
#include "hub/settings.h"
#include "hub/text.h"
#include "os/entry.h"
#include "os/file.h"
#include "os/shared_file.h"

namespace lockstep::hub {
namespace {

constexpr std::string_view kModelPrefix = "models--";

std::string folder_name(std::string_view repository) {
  std::string name = std::string(kModelPrefix).append(repository);
  return name.replace(name.find('/'), 1, "--");
}

std::filesystem::file_time_type time_written(const std::filesystem::path& path) {
  return find_facts(path).value_or(FileFacts{}).written;
}

// Empty unless the file holds a commit.
std::string read_ref(const std::filesystem::path& ref) {
  if (!is_regular_file(ref) || find_size(ref) > 256) return {};
  const std::string commit(trim(read_file(ref, 256)));
  return is_hex(commit, 40) ? commit : std::string();
}

// huggingface_hub keeps the list of a commit's files after it downloads a snapshot.
std::optional<std::vector<std::string>> read_cached_listing(const std::filesystem::path& path) {
  if (!is_regular_file(path)) return std::nullopt;
  const Json tree = read_json_file(path);
  if (!tree.contains("format_version") || tree["format_version"] != 1 || !tree.contains("files")) {
    return std::nullopt;
  }
  std::vector<std::string> files;
  for (const auto& file : tree["files"].items()) files.push_back(file.key());
  return files;
}

bool has_towers(const std::filesystem::path& snapshot) try {
  const Json config = read_json_file(snapshot / "config.json");
  return config.contains("vision_config") || config.contains("audio_config") ||
         config.contains("thinker_config");
} catch (const Error& error) {
  if (error.kind() == ErrorKind::out_of_memory) throw;  // The load reports any other.
  return false;
}

// What a repository may have, if its files are not listed: kSettingsFiles, the processor's for a
// model with towers, and those of each Dense module that the snapshot names. Release 0.1.0 fetched
// only the first.
std::vector<std::string> likely_settings_files(const std::filesystem::path& snapshot) {
  std::vector<std::string> files(std::begin(kSettingsFiles), std::end(kSettingsFiles));
  if (has_towers(snapshot)) {
    for (const std::string_view file : kProcessorFiles) files.emplace_back(file);
  }
  if (!is_regular_file(snapshot / "modules.json")) return files;
  Json modules;
  try {
    modules = read_json_file(snapshot / "modules.json");
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;  // The load reports any other.
  }
  for (const Json& module : modules) {
    const auto path = module.find("path");
    const std::string folder =
        path != module.end() && path->is_string() ? path->get<std::string>() : "";
    if (!is_word(folder, "_") || !folder.ends_with("_Dense")) continue;
    files.push_back(folder + "/config.json");
    files.push_back(folder + "/model.safetensors");
  }
  return files;
}

// A model that was saved without any head, such as BertModel, is published to embed texts.
bool is_saved_as_embedder(const std::filesystem::path& snapshot) {
  const Json config = read_json_file(snapshot / "config.json");
  const auto is_headless = [](const Json& name) {
    const std::string text = name.is_string() ? name.get<std::string>() : "";
    return text.ends_with("Model") && !text.ends_with("HeadModel");
  };
  return config.contains("architectures") &&
         std::any_of(config["architectures"].begin(), config["architectures"].end(), is_headless);
}

/// It has a file's name on each line.
std::filesystem::path drafter_offer(const std::filesystem::path& snapshot) {
  return snapshot.parent_path().parent_path() / ".drafter" / snapshot.filename();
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
    std::error_code unusable;  // such as a link that leads back to itself
    if (is_regular_file(path, unusable)) files.push_back(path.filename().string());
    if (!is_directory(path, unusable) || is_link(path)) continue;
    for (const std::string& inner : snapshot_files(path)) {
      files.push_back(path.filename().string() + "/" + inner);
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::vector<std::string> indexed_shards(const std::filesystem::path& snapshot) {
  std::vector<std::string> shards;
  for (const auto& [shard, tensors] :
       formats::read_safetensors_index(snapshot / formats::kSafetensorsIndex)) {
    shards.push_back(shard);
  }
  return shards;
}

std::vector<std::string> whole_files(const std::filesystem::path& snapshot,
                                     std::vector<std::string> files, LogLevel complaints) {
  if (!files.empty() && files.back() == formats::kSafetensorsIndex) {
    try {
      for (std::string& shard : indexed_shards(snapshot)) files.push_back(std::move(shard));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;
      notify(complaints, "{}", error.what());
      return {};
    }
  }
  const auto is_there = [&](const std::string& file) { return is_regular_file(snapshot / file); };
  return std::ranges::all_of(files, is_there) ? files : std::vector<std::string>();
}

void fail_in_cache(const std::filesystem::filesystem_error& error) {
  fail(ErrorKind::io, "cannot use {}: {}", error.path1().string(), error.code().message());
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
      earlier.emplace_back(time_written(path), path);
    }
  }
  std::sort(earlier.begin(), earlier.end(), std::greater());
  std::vector<std::filesystem::path> all{snapshot(main)};
  for (auto& [time, path] : earlier) all.push_back(std::move(path));
  return all;
}

// That release left no record, but it wrote the branch's ref after the last blob. huggingface_hub
// writes the ref before the first, and transformers also marks the files that it finds absent.
bool RepositoryCache::was_pulled_whole(const std::string& commit) const {
  const std::filesystem::path ref = folder_ / "refs/main";
  if (read_ref(ref) != commit || exists(folder_ / ".no_exist" / commit)) return false;
  return std::ranges::all_of(safetensors_files(snapshot_files(snapshot(commit))),
                             [&](const std::string& name) {
                               const std::filesystem::path file = snapshot(commit) / name;
                               return is_link(file) && time_written(file) <= time_written(ref);
                             });
}

void RepositoryCache::create_folders() const {
  create_directories(folder_ / "blobs");
  create_directories(locks_);
}

void RepositoryCache::link(std::string_view commit, std::string_view file,
                           std::string_view etag) const {
  const std::filesystem::path pointer = snapshot(commit) / file;
  create_directories(pointer.parent_path());
  remove_entry(pointer);
  const std::filesystem::path target = blob(etag);
  if (may_make_links() &&
      try_make_link(target.lexically_relative(pointer.parent_path()), pointer)) {
    return;
  }
  // Another tool, or a user with more rights, may have made links that a move would break.
  const std::filesystem::path snapshots = folder_ / "snapshots";
  const auto leads_to_blob = [&](const std::string& other) {
    return is_link(snapshots / other) && is_same_file(snapshots / other, target);
  };
  if (is_link(target) || std::ranges::any_of(snapshot_files(snapshots), leads_to_blob)) {
    share_or_copy(target, pointer);
  } else {
    Descriptor(target).rename(target, pointer);  // It waits for a virus scanner to let go.
  }
}

std::vector<std::filesystem::path> RepositoryCache::plain_copies(std::string_view file) const {
  std::vector<std::filesystem::path> copies;
  for (const std::filesystem::path& folder : list_folder(folder_ / "snapshots")) {
    const std::filesystem::path path = folder / file;
    const auto is_listed = [&](const std::filesystem::path& copy) {
      return is_same_file(copy, path);
    };
    if (std::error_code absent; is_regular_file(path, absent) && !is_link(path) &&
                                std::ranges::none_of(copies, is_listed)) {
      copies.push_back(path);
    }
  }
  return copies;
}

void RepositoryCache::set_main(std::string_view commit) const {
  if (read_ref(folder_ / "refs/main") == commit) return;
  create_directories(folder_ / "refs");
  AtomicFile ref(folder_ / "refs/main");
  ref.write(std::as_bytes(std::span(commit)));
  ref.commit();
}

SnapshotGaps find_gaps(const RepositoryCache& cache, const std::string& commit) {
  const auto listing = read_cached_listing(cache.listing(commit));
  SnapshotGaps gaps{.are_certain = listing.has_value()};
  const std::vector<std::string> wanted =
      listing ? settings_files(*listing) : likely_settings_files(cache.snapshot(commit));
  for (const std::string& file : wanted) {
    if (is_regular_file(cache.snapshot(commit) / file) || exists(cache.absence(commit, file)))
      continue;
    if (std::ranges::count(kProcessorFiles, file) == 0) {
      gaps.files.push_back(file);
    } else {
      gaps.lacks_processor = has_towers(cache.snapshot(commit));
    }
  }
  gaps.hides_pooling =
      std::ranges::count(gaps.files, "modules.json") > 0 && !cache.was_pulled_whole(commit);
  return gaps;
}

void record_absent_files(const RepositoryCache& cache, const std::string& commit,
                         const std::vector<std::string>& files) {
  for (const std::string& file : likely_settings_files(cache.snapshot(commit))) {
    const std::filesystem::path mark = cache.absence(commit, file);
    if (std::ranges::count(files, file) > 0 || exists(mark)) continue;
    // A cache that may not be written to still serves its models.
    std::error_code read_only;
    create_directories(mark.parent_path(), read_only);
    if (read_only) return;
    AtomicFile(mark).commit();
  }
}

void offer_drafter(const std::filesystem::path& snapshot, const std::vector<std::string>& files) {
  if (std::ranges::none_of(files, is_drafter_file)) return;
  try_optional("the model's drafter will not be downloaded", [&] {
    create_directories(drafter_offer(snapshot).parent_path());
    const std::string lines = fmt::format("{}\n", fmt::join(files, "\n"));
    AtomicFile offer(drafter_offer(snapshot));
    offer.write(std::as_bytes(std::span(lines)));
    offer.commit();
  });
}

std::vector<std::string> read_drafter_offer(const std::filesystem::path& snapshot) {
  std::vector<std::string> files;
  if (!is_regular_file(drafter_offer(snapshot))) return files;
  const std::string lines = read_text_file(drafter_offer(snapshot), kMaxJsonFileBytes);
  for (const std::string_view file : words(lines, "\r\n")) files.emplace_back(file);
  return files;
}

void check_drafter_offer_can_end(const std::filesystem::path& snapshot) {
  const AtomicFile never_committed(drafter_offer(snapshot));
}

void end_drafter_offer(const std::filesystem::path& snapshot) {
  std::error_code read_only;
  std::filesystem::remove(drafter_offer(snapshot), read_only);
}

void report_gaps(const std::filesystem::path& snapshot, const SnapshotGaps& gaps,
                 std::string_view reason) {
  const std::string message =
      fmt::format("{} lacks {}, which the repository {} and which could change the results; {}",
                  snapshot.string(), fmt::join(gaps.files, ", "),
                  gaps.are_certain ? "has" : "may have", reason);
  if (gaps.are_certain || (gaps.hides_pooling && is_saved_as_embedder(snapshot))) {
    fail(ErrorKind::not_found,
         "{}. Pull the model once with the network, or give that folder to use it as it is",
         message);
  }
  notify(LogLevel::warning, "{}. Pull the model once with the network to settle it", message);
}

}  // namespace lockstep::hub
