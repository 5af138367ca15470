#include "hub/hub.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "formats/safetensors.h"
#include "hub/cache.h"
#include "hub/drafters.h"
#include "hub/installed.h"
#include "hub/name.h"
#include "hub/pairing.h"
#include "hub/remote.h"
#include "hub/selection.h"
#include "hub/text.h"
#include "os/entry.h"
#include "os/file.h"
#include "os/shared_file.h"

namespace lockstep::hub {
namespace {

ModelLocation location_of(const std::filesystem::path& snapshot, const Selection& selection,
                          const std::string& quant) {
  if (selection.is_gguf) return {.path = snapshot / selection.files.front()};
  return {.path = snapshot, .load_quant = quant};
}

// Of `snapshot`, only config.json or a GGUF header is read, if it is there.
Selection select_files(const std::vector<std::string>& files, std::string_view quant,
                       const std::filesystem::path& snapshot, const LocateOptions& options) {
  if (options.adapter) return select_adapter(files, quant);
  if (options.projector) return select_projector(files, quant);
  Selection selection = select_model(files, quant, holds_drafter(snapshot));
  if (!selection.files.empty()) return selection;
  Selection lone = select_lone_drafter(files, quant);
  if (lone.files.empty()) return selection;
  // A model's name may only look like a drafter's.
  if (options.drafter || holds_whole_model(snapshot / lone.files.front())) return lone;
  return selection;
}

// Where a model lies.
struct Surroundings {
  std::filesystem::path folder;  // a snapshot, unless the model was given by its path
  std::string model;             // its GGUF file among files_around(); empty if it is the folder
  Company company = Company::publisher;
};

Surroundings surroundings_of(std::string_view model, const std::filesystem::path& path) {
  Surroundings around = {path};
  if (!is_directory(path)) around = {path.parent_path(), path.filename().string()};
  if (std::filesystem::exists(model)) {
    around.company = Company::anyone;
    return around;
  }
  std::filesystem::path& folder = around.folder;
  while (folder.has_relative_path() && folder.parent_path().filename() != "snapshots") {
    around.model = folder.filename().string() + "/" + around.model;
    folder = folder.parent_path();
  }
  return around;
}

std::vector<std::string> files_around(const Surroundings& around) {
  const std::filesystem::path& folder = around.folder;
  if (around.company == Company::publisher) return snapshot_files(folder);
  std::vector<std::string> files;
  for (const std::filesystem::path& entry : list_folder(folder.empty() ? "." : folder)) {
    const std::string name = entry.filename().string();
    std::error_code unusable;  // such as a link that leads back to itself
    if (!is_drafter_file(name) || is_regular_file(entry, unusable)) files.push_back(name);
    if (mark_of_folder(name).empty()) continue;
    for (const std::filesystem::path& inner : list_folder(entry)) {
      const std::string file = name + "/" + inner.filename().string();
      if (is_drafter_file(file) && is_regular_file(inner, unusable)) files.push_back(file);
    }
  }
  return files;
}

PairedDrafter offered_drafter(const Surroundings& around, std::span<const std::string_view> marks) {
  if (around.company != Company::publisher) return {};
  return pair_drafter(around.model, read_drafter_offer(around.folder), around.company, marks);
}

// A GGUF file of the wanted type, even in an earlier snapshot, comes before quantising at load.
std::optional<ModelLocation> find_cached(const RepositoryCache& cache, const std::string& quant,
                                         const LocateOptions& options) {
  std::optional<ModelLocation> to_quantise;
  for (const std::filesystem::path& snapshot : cache.snapshots()) {
    const Selection selection = select_files(snapshot_files(snapshot), quant, snapshot, options);
    if (whole_files(snapshot, selection.files).empty()) continue;
    if (selection.is_gguf || quant.empty()) return location_of(snapshot, selection, quant);
    if (!to_quantise) to_quantise = location_of(snapshot, selection, quant);
  }
  return to_quantise;
}

SnapshotGaps gaps_of(const RepositoryCache& cache, const ModelLocation& cached) {
  const bool is_model = is_directory(cached.path) && !exists(cached.path / kAdapterConfig) &&
                        !holds_drafter(cached.path);
  return is_model ? find_gaps(cache, cached.path.filename().string()) : SnapshotGaps{};
}

// For a cached model when the hub cannot be asked, for this reason.
ModelLocation use_without_asking(const RepositoryCache& cache, const ModelLocation& cached,
                                 std::string_view reason) {
  const SnapshotGaps gaps = gaps_of(cache, cached);
  if (!gaps.files.empty()) report_gaps(cached.path, gaps, reason);
  return cached;
}

#ifndef LOCKSTEP_NO_DOWNLOADS

void report(const LocateOptions& options, const DownloadProgress& progress) {
  if (options.progress && !options.progress(progress)) {
    fail(ErrorKind::cancelled, "the download of {} was cancelled", progress.file);
  }
}

// Brings files of one commit into the cache.
class Fetcher {
 public:
  Fetcher(Remote& remote, const RepositoryCache& cache, std::string commit,
          const LocateOptions& options)
      : remote_(remote), cache_(cache), commit_(std::move(commit)), options_(options) {}

  // Has LocateOptions::preview see the model on reaching `name`, which is the first of its weights.
  void preview_at(std::string name, bool is_gguf) {
    if (options_.preview) (is_gguf ? gguf_to_preview_ : first_weights_) = std::move(name);
  }

  // Refuses to download more than this in all.
  void limit_to(std::uint64_t bytes) { most_bytes_ = bytes; }

  // In order, so that a model whose weights are cached has its small files too.
  void fetch(const std::vector<std::string>& names) {
    std::vector<RemoteFile> missing;
    for (const std::string& name : names) {
      RemoteFile file = remote_.describe(commit_, name);
      if (has_size(cache_.snapshot(commit_) / name, file.size)) continue;
      if (!has_size(cache_.blob(file.etag), file.size)) total_bytes_ += file.size;
      missing.push_back(std::move(file));
    }
    if (total_bytes_ > most_bytes_) {
      fail(ErrorKind::out_of_memory, "{} is too large for the memory that is left", names.back());
    }
    for (const RemoteFile& file : missing) fetch_one(file);
  }

  // The files of a Selection, which lie in `subfolder`, and any shards that their index names.
  void fetch_whole(const std::vector<std::string>& files, const std::string& subfolder = {}) {
    const auto fetch_there = [&](std::vector<std::string> names) {
      for (std::string& name : names) name.insert(0, subfolder);
      fetch(names);
    };
    fetch_there(files);
    if (files.back() != formats::kSafetensorsIndex) return;
    fetch_there(indexed_shards(cache_.snapshot(commit_) / subfolder));
  }

 private:
  static bool has_size(const std::filesystem::path& path, std::uint64_t size) {
    return is_regular_file(path) && find_size(path) == size;
  }

  void report(const RemoteFile& file, std::uint64_t bytes) const {
    hub::report(options_, {file.name, done_bytes_ + bytes, total_bytes_});
  }

  // A cache without links keeps no blobs, but another revision's file may have the same bytes.
  bool reuse(const RemoteFile& file, const std::filesystem::path& blob) const {
    for (const std::filesystem::path& copy : cache_.plain_copies(file.name)) {
      if (!has_bytes_of(copy, file, [&] { report(file, 0); })) continue;
      remove_entry(blob);
      share_or_copy(copy, blob);
      remove_entry(incomplete_name(blob));
      report(file, file.size);
      return true;
    }
    return false;
  }

  void download(const RemoteFile& file, const std::filesystem::path& blob) {
    bool is_unseen = file.name == gguf_to_preview_ && file.size > kGgufStartBytes;
    remote_.download(file, blob, [&](std::uint64_t bytes) {
      report(file, bytes);
      if (bytes >= kGgufStartBytes && std::exchange(is_unseen, false)) {
        options_.preview(incomplete_name(blob));
      }
    });
  }

  // Keeps the repository from being removed until this object ends.
  void hold_repository(const RemoteFile& file) {
    if (held_) return;
    create_directories(cache_.whole_lock().parent_path());
    held_.emplace(cache_.whole_lock());
    while (!held_->try_lock_shared()) wait_a_moment(file);
  }

  void wait_a_moment(const RemoteFile& file) const {
    report(file, 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }

  void fetch_one(const RemoteFile& file) {
    if (file.name == first_weights_) {
      options_.preview((cache_.snapshot(commit_) / file.name).parent_path());
    }
    const std::filesystem::path blob = cache_.blob(file.etag);
    const bool was_missing = !has_size(blob, file.size);
    hold_repository(file);
    cache_.create_folders();
    FileLock lock(cache_.lock(file.etag));
    if (!lock.try_lock()) {
      notify(LogLevel::info, "waiting for another download of {}", file.name);
      while (!lock.try_lock()) wait_a_moment(file);
    }
    if (!has_size(cache_.snapshot(commit_) / file.name, file.size)) {
      if (!has_size(blob, file.size) && !reuse(file, blob)) download(file, blob);
      cache_.link(commit_, file.name, file.etag);
    }
    if (was_missing) done_bytes_ += file.size;
  }

  Remote& remote_;
  const RepositoryCache& cache_;
  std::string commit_;
  const LocateOptions& options_;
  std::string first_weights_;    // of a folder; empty for no preview
  std::string gguf_to_preview_;  // likewise
  std::optional<FileLock> held_;
  std::uint64_t done_bytes_ = 0;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t most_bytes_ = UINT64_MAX;
};

// Fetches the settings files that a cached snapshot lacks, without moving to a newer revision. It
// does not wait out a rate limit, since the model can usually load without the hub's answer.
ModelLocation complete(const ModelName& name, const RepositoryCache& cache,
                       const ModelLocation& cached, const LocateOptions& options) {
  const std::string commit = cached.path.filename().string();
  Remote remote(name.repository);
  Revision revision;
  try {
    revision = remote.revision();
    if (revision.commit != commit) revision = remote.revision(commit);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::io && error.kind() != ErrorKind::not_found) throw;
    return use_without_asking(cache, cached, error.what());
  }
  std::vector<std::string> missing = settings_files(revision.files);
  std::erase_if(missing, [&](const auto& file) { return is_regular_file(cached.path / file); });
  try {
    Fetcher(remote, cache, commit, options).fetch(missing);
  } catch (const Error& error) {
    const bool is_needed = !gaps_of(cache, cached).files.empty();
    if (is_needed || error.kind() == ErrorKind::cancelled) throw;
    notify(LogLevel::warning, "the processor's files were not downloaded: {}", error.what());
  }
  record_absent_files(cache, commit, revision.files);
  return cached;
}

// The model is of use without it, so a failure is only a warning.
void fetch_projector(Fetcher& fetcher, const std::string& model, const Revision& revision) try {
  const std::string file = pair_projector(model, revision.files, Company::publisher);
  if (!file.empty()) fetcher.fetch({file});
} catch (const Error& error) {
  if (error.kind() == ErrorKind::cancelled) throw;
  notify(LogLevel::warning, "the projector was not downloaded: {}. `pull --update` tries again",
         error.what());
}

ModelLocation download(const ModelName& name, const RepositoryCache& cache,
                       const std::optional<ModelLocation>& cached, const LocateOptions& options) {
  Remote remote(name.repository, [&] { report(options, {name.repository, 0, 1}); });
  Revision revision;
  try {
    revision = remote.revision();
  } catch (const Error& error) {
    if (!cached || error.kind() != ErrorKind::io) throw;
    notify(LogLevel::warning, "{}; using the cached copy", error.what());
    return use_without_asking(cache, *cached, "the hub did not answer");
  }
  const std::filesystem::path snapshot = cache.snapshot(revision.commit);
  Fetcher fetcher(remote, cache, revision.commit, options);
  const bool wants_model = !options.adapter && !options.projector;
  // Unlike the cache, the hub has all the files, so drafters without a model are what is meant.
  LocateOptions on_hub = options;
  on_hub.drafter = true;
  Selection selection = select_files(revision.files, name.quant, snapshot, on_hub);
  if (wants_model && selection.files.empty() && !drafter_folder_files(revision.files).empty()) {
    fetcher.fetch({"config.json"});  // It tells a drafter from a model that lacks files.
    selection = select_files(revision.files, name.quant, snapshot, on_hub);
  }
  if (!options.adapter && !selection.is_gguf &&
      std::ranges::count(revision.files, kAdapterConfig) > 0) {
    fail(ErrorKind::unsupported,
         "{} has a LoRA adapter ({}); give it to --lora, with its base as the model",
         name.repository, kAdapterConfig);
  }
  if (selection.files.empty())
    fail(ErrorKind::not_found, "{} {}", name.repository, selection.problem);

  fetcher.preview_at(selection.is_gguf ? selection.files.front() : selection.files.back(),
                     selection.is_gguf);
  fetcher.fetch_whole(selection.files);
  if (!selection.is_gguf) record_absent_files(cache, revision.commit, revision.files);
  if (selection.is_gguf && options.with_projector) {
    fetch_projector(fetcher, selection.files.front(), revision);
  }
  if (wants_model) offer_drafter(snapshot, revision.files);
  cache.set_main(revision.commit);
  return location_of(snapshot, selection, name.quant);
}

void download_drafter(const std::string& repository, const std::string& commit,
                      const PairedDrafter& drafter, std::uint64_t most_bytes,
                      const LocateOptions& options) try {
  const RepositoryCache cache(cache_folder(), repository);
  Remote remote(repository);
  Fetcher fetcher(remote, cache, commit, options);
  fetcher.limit_to(most_bytes);
  if (!drafter.subfolder.empty()) {
    fetcher.preview_at(drafter.subfolder + drafter.files.back(), /*is_gguf=*/false);
  } else if (drafter.name() != kLoneHeadFile) {
    fetcher.preview_at(drafter.name(), /*is_gguf=*/true);
  }
  fetcher.fetch_whole(drafter.files, drafter.subfolder);
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

#else

ModelLocation complete(const ModelName& /*name*/, const RepositoryCache& cache,
                       const ModelLocation& cached, const LocateOptions& /*options*/) {
  return use_without_asking(cache, cached, "this build has no downloads");
}

ModelLocation download(const ModelName& name, const RepositoryCache& /*cache*/,
                       const std::optional<ModelLocation>& /*cached*/,
                       const LocateOptions& /*options*/) {
  fail(ErrorKind::unsupported, "{} would have to be downloaded, and this build has no downloads",
       name.repository);
}

void download_drafter(const std::string& /*repository*/, const std::string& /*commit*/,
                      const PairedDrafter& drafter, std::uint64_t /*most_bytes*/,
                      const LocateOptions& /*options*/) {
  fail(ErrorKind::unsupported, "{} is not in the cache, and this build has no downloads",
       drafter.name());
}

#endif

ModelLocation locate_named(const ModelName& name, const LocateOptions& options) {
  const RepositoryCache cache(cache_folder(), name.repository);
  const std::optional<ModelLocation> cached = find_cached(cache, name.quant, options);
  if (cached && is_offline())
    return use_without_asking(cache, *cached, fmt::format("{} forbids asking", offline_cause()));
  if (cached && !options.update) {
    const SnapshotGaps gaps = gaps_of(cache, *cached);
    const bool is_whole = gaps.files.empty() && !(gaps.lacks_processor && options.with_projector);
    return is_whole ? *cached : complete(name, cache, *cached, options);
  }
  if (is_offline()) {
    fail(ErrorKind::not_found, "{}{}{} is not in the cache at {}, and {} forbids a download",
         name.repository, name.quant.empty() ? "" : ":", name.quant, cache_folder().string(),
         offline_cause());
  }
  return download(name, cache, cached, options);
}

// A name that the hub could have is never guessed at. Only its letter case is taken from the cache,
// since the hub ignores that and a second spelling would be a second download.
ModelName in_cached_spelling(ModelName name) {
  const std::filesystem::path cache = cache_folder();
  if (!RepositoryCache(cache, name.repository).snapshots().empty()) return name;
  for (const std::string& repository : cached_repositories(cache)) {
    if (fits(repository, name, Closeness::other_case)) return {repository, name.quant};
  }
  return name;
}

ModelName full_name(std::string_view model, const LocateOptions& options) {
  if (const std::optional<ModelName> name = parse_hub_name(model)) return in_cached_spelling(*name);
  const InstalledModels installed;
  const ModelName given = split_name(model);
  const bool is_short = !contains(given.repository, "/") && has_cache_folder();
  // A projector's quantisation is its own, and says nothing of which model is meant.
  const auto found =
      is_short ? installed.find(options.projector ? given.repository : model) : std::nullopt;
  if (found) {
    const ModelName name = split_name(found->name);
    return options.projector ? ModelName{name.repository, given.quant} : name;
  }
  const std::string similar = is_short ? installed.suggest(model) : "";
  fail(ErrorKind::not_found,
       "there is no file or folder '{}', and no installed model of that name; {}", model,
       similar.empty() ? "a model on the hub is named owner/name[:quant]"
                       : "did you mean " + similar + "?");
}

}  // namespace

ModelLocation locate_model(std::string_view model, const LocateOptions& options) try {
  if (std::filesystem::exists(model)) return {.path = model};
  return locate_named(full_name(model, options), options);
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

std::filesystem::path find_projector(std::string_view model,
                                     const std::filesystem::path& file) try {
  const Surroundings around = surroundings_of(model, file);
  const std::string found = pair_projector(around.model, files_around(around), around.company);
  return found.empty() ? std::filesystem::path() : around.folder / found;
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

std::filesystem::path find_drafter(std::string_view model, const std::filesystem::path& path,
                                   std::span<const std::string_view> marks) try {
  const Surroundings around = surroundings_of(model, path);
  return drafter_path(around.folder,
                      pair_drafter(around.model, files_around(around), around.company, marks));
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

std::string unfetched_drafter(std::string_view model, const std::filesystem::path& path,
                              std::span<const std::string_view> marks) try {
  const PairedDrafter drafter = offered_drafter(surroundings_of(model, path), marks);
  return drafter.files.empty() ? "" : drafter.name();
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

std::filesystem::path fetch_drafter(std::string_view model, const std::filesystem::path& path,
                                    std::span<const std::string_view> marks,
                                    std::uint64_t most_bytes, const LocateOptions& options) try {
  const Surroundings around = surroundings_of(model, path);
  const PairedDrafter drafter = offered_drafter(around, marks);
  if (drafter.files.empty()) return find_drafter(model, path, marks);  // Another load had it.
  if (is_offline()) {
    fail(ErrorKind::not_found, "{} is not in the cache, and {} forbids a download", drafter.name(),
         offline_cause());
  }
  check_drafter_offer_can_end(around.folder);
  try {
    download_drafter(full_name(model, {}).repository, around.folder.filename().string(), drafter,
                     most_bytes, options);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    end_drafter_offer(around.folder);
    fail(error.kind(), "{}. `pull --update` tries again", error.what());
  }
  end_drafter_offer(around.folder);
  return drafter_path(around.folder, drafter);
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

void check_processor_is_known(std::string_view model, const std::filesystem::path& folder) try {
  const auto is_there = [&](std::string_view file) { return is_regular_file(folder / file); };
  if (std::filesystem::exists(model) || std::ranges::any_of(kProcessorFiles, is_there)) return;
  const RepositoryCache cache(cache_folder(), full_name(model, {}).repository);
  if (!gaps_of(cache, {.path = folder}).lacks_processor) return;
  fail(ErrorKind::not_found,
       "{} lacks preprocessor_config.json or processor_config.json, which the repository may have. "
       "Pull the model once with the network",
       folder.string());
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

void check_pooling_is_known(std::string_view model) try {
  if (std::filesystem::exists(model)) return;
  const ModelName name = full_name(model, {});
  const RepositoryCache cache(cache_folder(), name.repository);
  const std::optional<ModelLocation> cached = find_cached(cache, name.quant, {});
  if (!cached || !gaps_of(cache, *cached).hides_pooling) return;
  fail(ErrorKind::not_found,
       "{} lacks modules.json, which the repository may have and which says how the model pools. "
       "Pull the model once with the network, or choose a pooling",
       cached->path.string());
} catch (const std::filesystem::filesystem_error& error) {
  fail_in_cache(error);
}

}  // namespace lockstep::hub
