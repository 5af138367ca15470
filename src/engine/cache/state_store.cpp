#include "engine/cache/state_store.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/optional_work.h"

namespace lockstep::engine {
namespace {

/// A step of one token takes about as long as this many tokens add to a longer step.
constexpr int kStepOverheadTokens = 8;

/// How much an idle engine writes before it looks for a new request.
constexpr std::uint64_t kIdlePieceBytes = std::uint64_t{2} << 20;

constexpr std::string_view kCannotWriteToFolder = "cannot add to the cache folder";

}  // namespace

StateStore::StateStore(model::Runner& runner, const Options& options)
    : runner_(runner),
      state_bytes_(options.state_bytes),
      shared_budget_(options.shared_budget),
      cache_bytes_(options.cache_bytes),
      write_ahead_bytes_(options.write_ahead_bytes),
      memory_(options.checkpoints, runner.caps().cuts_anywhere) {
  if (options.cache_dir.empty()) return;
  if (!caching()) {
    fail(ErrorKind::invalid_argument, "a cache folder needs the prefix cache, whose size is 0");
  }
  folder_.emplace(options.cache_dir, options.cache_dir_bytes, runner);
}

Reuse StateStore::improve_from_disk(const StateKey& key, Reuse known) {
  if (!folder_) return known;
  std::optional<std::filesystem::path> path;
  try_optional("going on without the cache folder", [&] {
    path = folder_->find(key, known.length);
    if (path) load_from_folder(*path, key.salt);
  });
  if (!path) return known;
  // Making room may have evicted the state that `known` points to.
  return memory_.find(key);
}

void StateStore::load_from_folder(const std::filesystem::path& path, model::Salt salt) {
  try {
    StateFileReader file(path);
    if (file.header().identity != folder_->identity(salt) ||
        file.header().arithmetic_version != kernels::kArithmeticVersion) {
      fail(ErrorKind::invalid_file, "{} is not from the model that its name says", path.string());
    }
    // A file may be larger than the cache, since a running request takes its state over.
    if (adopt(file, salt)) ++disk_loads_;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::invalid_file) folder_->remove(path.filename().string());
    notify(LogLevel::warning, "ignoring a cache file: {}", error.what());
  }
}

void StateStore::keep_checkpoint(const StateKey& key, State state, bool in_question) {
  keep(key, std::move(state), /*unsaved=*/false, in_question);
}

void StateStore::keep_finished(const StateKey& key, State state) {
  keep(key, std::move(state), /*unsaved=*/folder_.has_value(), /*in_question=*/false);
}

void StateStore::keep(StateKey key, State state, bool unsaved, bool in_question) {
  key = key.first(state.length());
  if (!caching() || key.tokens.empty()) return;
  try_optional("cannot add to the cache", [&] {
    memory_.insert(
        {key.salt, {key.tokens.begin(), key.tokens.end()}, std::move(state), unsaved, in_question});
  });
  grown_ = true;
}

bool StateStore::make_room(std::size_t bytes) {
  const std::size_t budget = budget_bytes();
  if (bytes > budget) return false;
  while (runner_.state_bytes() > budget - bytes) {
    if (!evict()) return false;
  }
  return true;
}

void StateStore::enforce_cache_limit(const std::function<std::size_t()>& running_bytes) {
  grown_ = false;
  while (memory_.size() > PrefixCache::kMaxEntries ||
         runner_.state_bytes() + memory_.token_bytes() - running_bytes() > cache_bytes_) {
    if (!evict()) return;
  }
}

void StateStore::clear() {
  writing_.reset();
  memory_.clear();
}

/// Says whether it let go of anything.
bool StateStore::evict() {
  PrefixCache::Entry* oldest = memory_.oldest();
  if (writing_) {
    // The writer's forks would keep the memory of an entry that shares their tokens.
    const std::span<const Token> tokens = writing_->key().tokens;
    if (oldest == nullptr || common_prefix(oldest->key(), writing_->key()) ==
                                 std::min(count(oldest->tokens), count(tokens))) {
      write_rest(std::move(writing_));
      return true;
    }
  }
  if (oldest != nullptr && oldest->may_spill) write_rest(start_spill(*oldest));
  return memory_.evict();
}

void StateStore::save_one(const std::function<bool()>& abandon) {
  PrefixCache::Entry* entry = writing_ ? nullptr : memory_.newest_unsaved();
  if (entry != nullptr) writing_ = start_save(*entry);
  while (writing_) {
    if (!write_piece(writing_, kIdlePieceBytes, abandon) && entry != nullptr) entry->unsaved = true;
    if (abandon && abandon()) return;
  }
}

void StateStore::write_ahead(int step_tokens, std::int64_t running_tokens) {
  const std::uint64_t allowed =
      std::uint64_t{write_ahead_bytes_} * (kStepOverheadTokens + step_tokens);
  for (std::uint64_t spent = 0; spent < allowed;) {
    if (writing_) {
      const std::uint64_t before = written_bytes_;
      write_piece(writing_, allowed - spent);
      spent += written_bytes_ - before;
    } else if (PrefixCache::Entry* entry = next_to_spill(running_tokens)) {
      writing_ = start_spill(*entry);
      spent += write_ahead_bytes_;  // Even a small file takes time.
    } else {
      return;
    }
  }
}

/// An entry is near eviction if half of each limit would leave no room for it. Since entries share
/// pages, its part of the memory is estimated from its tokens.
PrefixCache::Entry* StateStore::next_to_spill(std::int64_t running_tokens) {
  const std::size_t token_bytes = memory_.token_bytes();
  const std::size_t used = runner_.state_bytes() + token_bytes;
  const std::size_t kept = std::min(cache_bytes_, budget_bytes()) / 2;
  const double excess = used > kept ? 1 - static_cast<double>(kept) / static_cast<double>(used) : 0;
  const auto tokens = static_cast<std::int64_t>(token_bytes / sizeof(Token)) + running_tokens;
  return memory_.next_to_spill(
      std::llround(excess * static_cast<double>(tokens)),
      static_cast<std::int64_t>(memory_.size()) - std::int64_t{PrefixCache::kMaxEntries / 2});
}

/// Starts the file that the entry needs before its eviction, if any. A checkpoint goes into the
/// file of a sequence that it is part of.
StateStore::Writer StateStore::start_spill(PrefixCache::Entry& entry) {
  entry.may_spill = false;
  Writer writer;
  try_optional(kCannotWriteToFolder, [&] {
    PrefixCache::Entry* whole = memory_.longest_unsaved(entry.key());
    if (whole == nullptr || !folder_ || (whole != &entry && folder_->holds(entry.key()))) return;
    if (folder_->would_gain_from(whole->key())) writer = start_save(*whole);
  });
  return writer;
}

StateStore::Writer StateStore::start_save(PrefixCache::Entry& entry) {
  entry.unsaved = false;
  Writer writer;
  try_optional(kCannotWriteToFolder, [&] {
    if (folder_) writer = folder_->start_save(entry.key(), memory_.chain(entry.key()));
  });
  return writer;
}

/// Destroys the writer once it has ended or failed. Returns false if the file was abandoned.
bool StateStore::write_piece(Writer& writer, std::uint64_t max_bytes,
                             const std::function<bool()>& abandon) {
  const std::uint64_t before = writer->written_bytes();
  bool goes_on = false;
  bool abandoned = false;
  try_optional(kCannotWriteToFolder, [&] {
    try {
      goes_on = folder_ && !folder_->continue_save(*writer, max_bytes, abandon);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::cancelled) throw;
      abandoned = true;
    }
  });
  written_bytes_ += writer->written_bytes() - before;
  if (!goes_on) writer.reset();
  return !abandoned;
}

/// It goes in pieces all the same, since the first shows whether the file is too large to keep.
void StateStore::write_rest(Writer writer) {
  while (writer) write_piece(writer, kIdlePieceBytes);
}

void StateStore::save_session(const std::filesystem::path& path, std::span<const Token> tokens,
                              model::Salt salt) {
  if (holds_other_data(path, kStateFileMagic)) {
    fail(ErrorKind::invalid_argument,
         "{} exists and is not a Lockstep state file; save to another file", path.string());
  }
  const StateKey key = {salt, tokens};
  const std::vector<Reuse> states = memory_.chain(key);
  StateFileWriter file(path, runner_, key, states);
  file.write_piece(std::numeric_limits<std::uint64_t>::max());
  file.commit(AtomicFile::Sync::wait);
  if (states.empty() && !tokens.empty()) {
    notify(LogLevel::warning, "{} holds only the tokens, since the cache has no state for them",
           path.string());
  }
}

std::vector<Token> StateStore::load_session(const std::filesystem::path& path, model::Salt salt) {
  StateFileReader file(path);
  const StateHeader& header = file.header();
  const model::Capabilities& caps = runner_.caps();
  if (const std::uint64_t own = salted_identity(runner_.identity(), salt); header.identity != own) {
    fail(ErrorKind::invalid_file,
         "{} was saved with another model, quantisation, KV type or tenant, or with other LoRA "
         "adapters ({:016x}; this is {:016x})",
         path.string(), header.identity, own);
  }
  if (std::ssize(header.tokens) > caps.context_length) {
    fail(ErrorKind::limit_exceeded, "{} holds {} tokens, but the context holds {}", path.string(),
         header.tokens.size(), caps.context_length);
  }
  for (const Token token : header.tokens) {
    if (!is_media(token) && (token < 0 || token >= caps.vocabulary_size)) {
      fail(ErrorKind::invalid_file, "{} holds token {}; the vocabulary has {}", path.string(),
           token, caps.vocabulary_size);
    }
  }
  if (header.arithmetic_version != kernels::kArithmeticVersion) {
    notify(LogLevel::info, "{} is from another release, so its tokens will be evaluated again",
           path.string());
  } else if (file.file_bytes() > cache_bytes_ || !adopt(file, salt)) {
    notify(LogLevel::warning, "{} does not fit in the cache, so its tokens will be evaluated again",
           path.string());
  }
  return header.tokens;
}

bool StateStore::adopt(StateFileReader& file, model::Salt salt) {
  if (!make_room(file.file_bytes())) return false;
  std::vector<State> states = file.read_states(runner_);
  // They are inserted shortest first, as they were originally, so that the same limits apply.
  for (; !states.empty(); states.pop_back()) {
    keep_checkpoint({salt, file.header().tokens}, std::move(states.back()));
  }
  return true;
}

void StateStore::report(Status& status) const {
  status.state_bytes = runner_.state_bytes();
  if (shared_budget_) shared_budget_(status.state_bytes);  // The others may use what was freed.
  status.cache_entries = memory_.size();
  status.evictions = memory_.evictions();
  status.disk_loads = disk_loads_;
}

}  // namespace lockstep::engine
