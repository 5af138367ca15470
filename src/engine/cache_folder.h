#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>

#include "engine/state_file.h"

namespace lockstep::engine {

/// State files that outlast the process, within a size limit. Several processes and models may
/// share a folder. It removes no file but those with names of its own making.
class CacheFolder {
 public:
  /// Makes the folder, for its owner alone, if it is missing.
  CacheFolder(std::filesystem::path folder, std::uint64_t max_bytes, model::Runner& runner);

  /// What the header of a file for this salt must say.
  std::uint64_t identity(model::Salt salt) const { return salted_identity(runner_identity_, salt); }

  /// The file that gives the longest prefix of `key`, if reading it is quicker than computing
  /// what it adds to the first `known` of them. It then counts as used.
  std::optional<std::filesystem::path> find(const StateKey& key, int known);

  /// Writes a file, unless one covers these tokens already, and removes those that it replaces.
  void save(const StateKey& key, std::span<const Reuse> states,
            const std::function<bool()>& abandon);

  void remove(const std::filesystem::path& path);

 private:
  int usable_length(const StateHeader& header, const StateKey& key) const;
  void refresh();
  void enforce_limit();

  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
  model::Runner& runner_;
  std::uint64_t runner_identity_;  // worked out at load, since that reads all the weights
  std::string name_prefix_;
  std::map<std::filesystem::path, StateHeader> files_;  // this model's
};

}  // namespace lockstep::engine
