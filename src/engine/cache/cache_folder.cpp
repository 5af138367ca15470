#include "engine/cache/cache_folder.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <tuple>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "os/entry.h"

namespace lockstep::engine {
namespace {

/// How many entries to try on each side of a key. The nearest shares the most tokens with it, but a
/// farther one may share nearly as many in a file that is quicker to read.
constexpr int kIndexNeighbours = 8;
/// Bounds the search for whole prefixes.
constexpr int kMaxIndexSearches = 32;

namespace fs = std::filesystem;

constexpr std::string_view kStateExtension = ".lockstep-state";

/// About how many tokens' state can be read in the time that one token takes to compute.
constexpr std::int64_t kReadsPerComputedToken = 64;

/// Fewer tokens than these add so little to a step that a file would cost more.
constexpr int kMinTokensWorthAFile = 32;

/// A temporary file of this age was left by a process that died.
constexpr auto kAbandonedAfter = std::chrono::minutes(10);

/// How many known files each save looks at again, for changes that the watcher cannot report.
constexpr std::size_t kRecheckedFiles = 8;

bool is_temporary_state(const fs::path& path) {
  return path.extension() == ".tmp" && path.stem().stem().extension() == kStateExtension;
}

}  // namespace

bool StateIndex::Entry::operator<(const Entry& other) const {
  if (const std::strong_ordering order = key <=> other.key; std::is_neq(order)) {
    return std::is_lt(order);
  }
  return std::tie(other.file_length, name) < std::tie(file_length, other.name);
}

StateIndex::Entry StateIndex::make_entry(std::string_view name, const StateHeader& header,
                                         int length) {
  return {StateKey{header.identity, header.tokens}.first(length), count(header.tokens), name};
}

void StateIndex::add(std::string_view name, const StateHeader& header) {
  for (const int length : header.lengths) entries_.insert(make_entry(name, header, length));
}

void StateIndex::remove(std::string_view name, const StateHeader& header) {
  for (const int length : header.lengths) entries_.erase(make_entry(name, header, length));
}

std::vector<StateIndex::Match> StateIndex::best_matches(const StateKey& key) const {
  if (!cuts_anywhere_) return whole_prefixes(key);
  auto first = entries_.lower_bound({key});
  auto last = first;
  std::ranges::advance(first, -kIndexNeighbours, entries_.begin());
  std::ranges::advance(last, kIndexNeighbours, entries_.end());
  std::vector<Match> matches;
  for (; first != last; ++first) {
    const int common = common_prefix(first->key, key);
    if (common > 0) matches.push_back({first->name, common, first->file_length});
  }
  return matches;
}

/// The entry just before a key is its longest prefix, unless the two differ at some position. In
/// that case no prefix reaches past that position, and the search goes on with the tokens before
/// it.
std::vector<StateIndex::Match> StateIndex::whole_prefixes(StateKey key) const {
  std::vector<Match> matches;
  for (int search = 0; search < kMaxIndexSearches; ++search) {
    const auto next = entries_.lower_bound({key});
    if (next == entries_.begin()) break;
    const Entry& entry = *std::prev(next);
    const int common = common_prefix(entry.key, key);
    if (common == 0) break;
    const bool is_prefix = common == count(entry.key.tokens);
    if (is_prefix) matches.push_back({entry.name, common, entry.file_length});
    key = key.first(is_prefix ? common - 1 : common);
  }
  return matches;
}

CacheFolder::CacheFolder(fs::path folder, std::uint64_t max_bytes, model::Runner& runner)
    : folder_(std::move(folder)),
      max_bytes_(max_bytes),
      runner_(runner),
      runner_identity_(runner.identity()),
      name_prefix_(fmt::format("{:016x}-{}-", runner_identity_, kernels::kArithmeticVersion)),
      watcher_(folder_),
      index_(runner.caps().cuts_anywhere) {
  try {
    create_private_folder(folder_);
  } catch (const Error& error) {
    fail(ErrorKind::io, "cannot use {} as the cache folder: {}", folder_.string(), error.what());
  }
  refresh();
  enforce_limit();
}

std::optional<fs::path> CacheFolder::find(const StateKey& key, int known) {
  refresh();
  StateIndex::Match best = {.length = known};
  for (StateIndex::Match match : index_.best_matches(index_key(key))) {
    const int reusable = key.reusable(match.length);
    if (reusable < match.length && !runner_.caps().cuts_anywhere) continue;
    match.length = reusable;
    const bool pays = (match.length - known) * kReadsPerComputedToken >= match.file_length;
    const bool is_shorter = match.length == best.length && match.file_length < best.file_length;
    if (pays && (match.length > best.length || is_shorter)) best = match;
  }
  if (best.name.empty()) return std::nullopt;
  const std::string name(best.name);
  mark_used(name);
  return files_.contains(name) ? std::optional(folder_ / name) : std::nullopt;
}

StateIndex::Match CacheFolder::longest_match(const StateKey& key) {
  refresh();
  StateIndex::Match longest;
  for (const StateIndex::Match& match : index_.best_matches(index_key(key))) {
    if (match.length > longest.length) longest = match;
  }
  return longest;
}

void CacheFolder::mark_used(const std::string& name) {
  try_set_written(folder_ / name, fs::file_time_type::clock::now());
  update(name);
}

bool CacheFolder::would_gain_from(const StateKey& key) {
  const StateIndex::Match match = longest_match(key);
  const int added = count(key.tokens) - match.length;
  if (added >= kMinTokensWorthAFile && added * kReadsPerComputedToken >= count(key.tokens)) {
    return true;
  }
  if (match.length > added) mark_used(std::string(match.name));
  return false;
}

std::unique_ptr<StateFileWriter> CacheFolder::start_save(const StateKey& key,
                                                         std::span<const Reuse> states) {
  recheck(kRecheckedFiles);
  if (const StateIndex::Match match = longest_match(key); match.length == count(key.tokens)) {
    mark_used(std::string(match.name));
    return nullptr;
  }
  while (!damaged_.empty()) remove(*damaged_.begin());

  const std::string name =
      fmt::format("{}{:016x}{}", name_prefix_, hash_bytes(std::as_bytes(key.tokens), key.salt),
                  kStateExtension);
  return std::make_unique<StateFileWriter>(folder_ / name, runner_, key, states);
}

bool CacheFolder::continue_save(StateFileWriter& file, std::uint64_t max_bytes,
                                const std::function<bool()>& abandon) {
  const bool is_whole = file.write_piece(max_bytes, abandon);
  check_size(file.total_bytes());
  if (!is_whole) return false;
  // Waiting for the disk would stall the streams, and the checksums make damage a miss.
  file.commit(AtomicFile::Sync::skip);
  const std::string name = file.path().filename().string();
  const std::uint64_t bytes = find_size(file.path());
  if (bytes > max_bytes_) remove(name);
  check_size(bytes);

  std::vector<std::string> replaced;
  for (const StateIndex::Match& match : index_.whole_prefixes(index_key(file.key()))) {
    if (match.length == match.file_length && match.name != name) replaced.emplace_back(match.name);
  }
  for (const std::string& other : replaced) remove(other);
  update(name);
  refresh();  // Another process may have written meanwhile.
  enforce_limit();
  return true;
}

void CacheFolder::check_size(std::uint64_t bytes) const {
  if (bytes <= max_bytes_) return;
  fail(ErrorKind::limit_exceeded, "a state of {} bytes is larger than the folder's limit of {}",
       bytes, max_bytes_);
}

void CacheFolder::remove(std::string_view name) {
  std::error_code ignored;  // another process may have been first
  fs::remove(folder_ / name, ignored);
  if (const auto file = files_.find(name); file != files_.end()) forget(file);
}

void CacheFolder::refresh() {
  const FolderWatcher::News news = watcher_.poll();
  if (news.is_fresh_start) recheck(files_.size());
  for (const std::string& name : news.changed) update(name);
  for (const std::string& name : news.listed) {
    if (!files_.contains(name)) update(name);
  }
}

/// Makes the record of one name agree with the disk, and says whether that changed it.
bool CacheFolder::update(const std::string& name) {
  const bool is_state = name.ends_with(kStateExtension);
  if (!is_state && !is_temporary_state(name)) return false;
  const FileFacts facts = find_facts(folder_ / name).value_or(FileFacts{});
  const bool gone = !facts.is_regular;
  Stored now = {.used = facts.written, .bytes = facts.bytes};
  if (!is_state) {
    if (!gone && now.used < fs::file_time_type::clock::now() - kAbandonedAfter) remove(name);
    return false;
  }
  if (const auto file = files_.find(name); file != files_.end()) {
    if (!gone && file->second.used == now.used && file->second.bytes == now.bytes) return false;
    forget(file);
  }
  if (!gone) add(name, std::move(now));
  return true;
}

void CacheFolder::add(const std::string& name, Stored stored) {
  bool is_damaged = false;
  try {
    if (name.starts_with(name_prefix_)) stored.header = StateFileReader(folder_ / name).header();
  } catch (const Error& error) {
    notify(LogLevel::warning, "ignoring a cache file: {}", error.what());
    is_damaged = error.kind() == ErrorKind::invalid_file;
  }
  // A process with a longer context may have written it.
  if (count(stored.header.tokens) > runner_.caps().context_length) stored.header = {};

  const auto file = files_.emplace(name, std::move(stored)).first;
  total_bytes_ += file->second.bytes;
  try {
    by_age_.emplace(file->second.used, file->first);
    if (is_damaged) damaged_.insert(file->first);
    index_.add(file->first, file->second.header);
  } catch (...) {
    forget(file);  // The watcher will list it again.
    throw;
  }
}

void CacheFolder::forget(Files::iterator file) {
  const auto& [name, stored] = *file;
  index_.remove(name, stored.header);
  damaged_.erase(name);
  by_age_.erase({stored.used, name});
  total_bytes_ -= stored.bytes;
  files_.erase(file);
}

/// Compares the next few known files with the disk, cycling through them all over many calls.
void CacheFolder::recheck(std::size_t count) {
  for (count = std::min(count, files_.size()); count > 0 && !files_.empty(); --count) {
    const auto next = files_.upper_bound(last_rechecked_);
    last_rechecked_ = (next != files_.end() ? next : files_.begin())->first;
    update(last_rechecked_);
  }
}

void CacheFolder::enforce_limit() {
  while (total_bytes_ > max_bytes_) {
    // Another process may have used the file since we last looked, and then it is not the oldest.
    const std::string oldest(by_age_.begin()->second);
    if (!update(oldest)) remove(oldest);
  }
}

}  // namespace lockstep::engine
