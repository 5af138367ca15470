#include "engine/cache/state_store.h"

#include "base/error.h"
#include "base/optional_work.h"

namespace lockstep::engine {

StateStore::StateStore(model::Runner& runner, const Options& options)
    : runner_(runner),
      state_bytes_(options.state_bytes),
      shared_budget_(options.shared_budget),
      cache_bytes_(options.cache_bytes),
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
    if (!memory_.evict()) return false;
  }
  return true;
}

void StateStore::enforce_cache_limit(const std::function<std::size_t()>& running_bytes) {
  grown_ = false;
  while (runner_.state_bytes() + memory_.token_bytes() - running_bytes() > cache_bytes_) {
    if (!memory_.evict()) return;
  }
}

void StateStore::save_one(const std::function<bool()>& abandon) {
  PrefixCache::Entry* entry = memory_.newest_unsaved();
  if (entry == nullptr || !folder_) return;
  entry->unsaved = false;
  try_optional("cannot add to the cache folder", [&] {
    try {
      folder_->save(entry->key(), memory_.chain(entry->key()), abandon);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::cancelled) throw;
      entry->unsaved = true;
    }
  });
}

void StateStore::save_session(const std::filesystem::path& path, std::span<const Token> tokens,
                              model::Salt salt) {
  if (holds_other_data(path, kStateFileMagic)) {
    fail(ErrorKind::invalid_argument,
         "{} exists and is not a Lockstep state file; save to another file", path.string());
  }
  const StateKey key = {salt, tokens};
  const std::vector<Reuse> states = memory_.chain(key);
  write_state_file(path, runner_, key, states);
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
  } else if (!adopt(file, salt)) {
    notify(LogLevel::warning, "{} does not fit in the cache, so its tokens will be evaluated again",
           path.string());
  }
  return header.tokens;
}

bool StateStore::adopt(StateFileReader& file, model::Salt salt) {
  if (file.file_bytes() > cache_bytes_ || !make_room(file.file_bytes())) return false;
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
