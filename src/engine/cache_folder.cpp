#include "engine/cache_folder.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"

namespace lockstep::engine {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStateExtension = ".lockstep-state";

/// About how many tokens' state can be read in the time that one token takes to compute.
constexpr std::int64_t kReadsPerComputedToken = 64;

/// A temporary file this old has lost its writer.
constexpr auto kAbandonedAfter = std::chrono::minutes(10);

bool is_temporary_state(const fs::path& path) {
  return path.extension() == ".tmp" && path.stem().stem().extension() == kStateExtension;
}

}  // namespace

CacheFolder::CacheFolder(fs::path folder, std::uint64_t max_bytes, model::Runner& runner)
    : folder_(std::move(folder)),
      max_bytes_(max_bytes),
      runner_(runner),
      runner_identity_(runner.identity()),
      name_prefix_(fmt::format("{:016x}-{}-", runner_identity_, kernels::kArithmeticVersion)) {
  try {
    if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
    enforce_limit();
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::io, "cannot use {} as the cache folder: {}", folder_.string(),
         error.code().message());
  }
}

std::optional<fs::path> CacheFolder::find(const StateKey& key, int known) {
  refresh();
  std::optional<fs::path> best;
  int best_length = known;
  for (const auto& [path, header] : files_) {
    const int length = usable_length(header, key);
    if (length > best_length && (length - known) * kReadsPerComputedToken >= count(header.tokens)) {
      best = path;
      best_length = length;
    }
  }
  std::error_code ignored;  // a folder that we may only read is still of use
  if (best) fs::last_write_time(*best, fs::file_time_type::clock::now(), ignored);
  return best;
}

void CacheFolder::save(const StateKey& key, std::span<const Reuse> states,
                       const std::function<bool()>& abandon) {
  refresh();
  for (const auto& [path, header] : files_) {
    if (usable_length(header, key) == count(key.tokens)) return;
  }
  const fs::path path =
      folder_ / fmt::format("{}{:016x}{}", name_prefix_,
                            hash_bytes(std::as_bytes(key.tokens), key.salt), kStateExtension);
  StateHeader written = write_state_file(path, runner_, key, states, abandon);
  if (const std::uint64_t bytes = fs::file_size(path); bytes > max_bytes_) {
    remove(path);
    fail(ErrorKind::limit_exceeded, "a state of {} bytes is larger than the folder's limit of {}",
         bytes, max_bytes_);
  }
  std::vector<fs::path> replaced;
  for (const auto& [other, header] : files_) {
    const bool is_ours = header.tokens.empty() || header.identity == written.identity;
    if (is_ours && starts_with(key.tokens, header.tokens)) replaced.push_back(other);
  }
  for (const fs::path& other : replaced) {
    if (other != path) remove(other);
  }
  files_[path] = std::move(written);
  enforce_limit();
}

void CacheFolder::remove(const fs::path& path) {
  std::error_code ignored;  // another process may have been first
  fs::remove(path, ignored);
  files_.erase(path);
}

int CacheFolder::usable_length(const StateHeader& header, const StateKey& key) const {
  if (header.identity != identity(key.salt)) return 0;
  // A process with a longer context may have written it.
  if (count(header.tokens) > runner_.caps().context_length) return 0;
  const int common = common_prefix(header.tokens, key.tokens);
  for (const int length : header.lengths) {
    if (length <= common || runner_.caps().cuts_anywhere) return std::min(length, common);
  }
  return 0;
}

void CacheFolder::refresh() {
  std::map<fs::path, StateHeader> present;
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    if (path.extension() != kStateExtension ||
        !path.filename().string().starts_with(name_prefix_)) {
      continue;
    }
    if (auto known = files_.extract(path)) {
      present.insert(std::move(known));
      continue;
    }
    try {
      present[path] = StateFileReader(path).header();
    } catch (const Error& error) {
      notify(LogLevel::warning, "ignoring a cache file: {}", error.what());
      present[path] = {};  // matches nothing, and the next save removes it
    }
  }
  files_ = std::move(present);
}

void CacheFolder::enforce_limit() {
  struct Stored {
    fs::file_time_type used;
    std::uint64_t bytes;
    fs::path path;
  };
  std::vector<Stored> stored;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
    std::error_code gone;
    const fs::file_time_type used = file.last_write_time(gone);
    const std::uint64_t bytes = file.file_size(gone);
    if (gone) continue;
    if (file.path().extension() == kStateExtension) {
      stored.push_back({used, bytes, file.path()});
    } else if (is_temporary_state(file) &&
               used < fs::file_time_type::clock::now() - kAbandonedAfter) {
      remove(file);
    }
  }
  std::ranges::sort(stored, std::greater(), &Stored::used);
  std::uint64_t total = 0;
  for (const Stored& file : stored) {
    total += file.bytes;
    if (total > max_bytes_) remove(file.path);
  }
}

}  // namespace lockstep::engine
