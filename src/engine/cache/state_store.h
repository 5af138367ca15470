// Joins the prefix cache in memory to the cache folder, and enforces the memory budget of all model
// state.
//
// An idle engine writes every finished sequence to the folder. A busy one spills: it writes only
// those that are near eviction, a piece after each step. If an eviction catches up with that work,
// it waits for the file, so the limits on memory always hold.
#pragma once

#include <cstddef>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "engine/cache/cache_folder.h"
#include "engine/cache/prefix_cache.h"
#include "engine/options.h"
#include "lockstep/status.h"

namespace lockstep::engine {

/// A failure of the store costs only time, so it throws nothing. Sessions are the exception,
/// because the caller asked for them explicitly.
class StateStore {
 public:
  StateStore(model::Runner& runner, const Options& options);

  bool caching() const { return cache_bytes_ > 0; }
  PrefixCache& memory() { return memory_; }

  /// Reads from the cache folder if that gives more of `key` than `known` does, and returns the
  /// better of the two. Like any Reuse from here, it is valid until the store next changes.
  Reuse improve_from_disk(const StateKey& key, Reuse known);

  /// Caches a state, which holds a prefix of `key`.
  void keep_checkpoint(const StateKey& key, State state, bool in_question = false);
  /// The same for the final state of a choice, which is later written to the cache folder too.
  void keep_finished(const StateKey& key, State state);

  bool limited() const { return shared_budget_ || state_bytes_ != Options().state_bytes; }
  std::size_t budget_bytes() const {
    return shared_budget_ ? shared_budget_(runner_.state_bytes()) : state_bytes_;
  }
  /// Evicts until the state may grow by `bytes`, and says whether it may.
  bool make_room(std::size_t bytes);
  /// Whether entries have come since the last enforce_cache_limit().
  bool grown() const { return grown_; }
  /// Evicts until the cache is within its own limit. It is charged for all state except
  /// `running_bytes()`, which is asked for again after each eviction.
  void enforce_cache_limit(const std::function<std::size_t()>& running_bytes);

  /// Empties the cache in memory without writing anything.
  void clear();

  bool has_unsaved() { return writing_ || memory_.newest_unsaved() != nullptr; }
  /// Writes one entry to the cache folder, or leaves the rest for later once `abandon` returns
  /// true.
  void save_one(const std::function<bool()>& abandon = {});
  bool writes_ahead() const { return folder_ && runner_.caps().saves_in_place; }
  /// Writes a piece of the entries that are near eviction, in proportion to the step that has just
  /// run. The running sequences count as cached, since they soon will be.
  void write_ahead(int step_tokens, std::int64_t running_tokens);
  /// How many bytes of state have gone to the cache folder.
  std::uint64_t written_bytes() const { return written_bytes_; }

  /// A session loads only under the salt that it was saved with.
  void save_session(const std::filesystem::path& path, std::span<const Token> tokens,
                    model::Salt salt = model::kNoSalt);
  std::vector<Token> load_session(const std::filesystem::path& path,
                                  model::Salt salt = model::kNoSalt);

  void report(Status& status) const;

 private:
  void keep(StateKey key, State state, bool unsaved, bool in_question);
  void load_from_folder(const std::filesystem::path& path, model::Salt salt);
  bool adopt(StateFileReader& file, model::Salt salt);

  using Writer = std::unique_ptr<StateFileWriter>;
  bool evict();
  PrefixCache::Entry* next_to_spill(std::int64_t running_tokens);
  Writer start_spill(PrefixCache::Entry& entry);
  Writer start_save(PrefixCache::Entry& entry);
  bool write_piece(Writer& writer, std::uint64_t max_bytes,
                   const std::function<bool()>& abandon = {});
  void write_rest(Writer writer);

  model::Runner& runner_;
  std::size_t state_bytes_;
  std::function<std::size_t(std::size_t)> shared_budget_;
  std::size_t cache_bytes_;
  std::size_t write_ahead_bytes_;
  PrefixCache memory_;
  std::optional<CacheFolder> folder_;
  Writer writing_;  // the file that is written between steps, if any
  bool grown_ = false;
  std::uint64_t written_bytes_ = 0;
  std::uint64_t disk_loads_ = 0;
};

}  // namespace lockstep::engine
