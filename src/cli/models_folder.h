// The flag --models-dir of the commands that name a model, and the paths that it gives to names.

#pragma once

#include <filesystem>
#include <string>

#include "cli/command.h"
#include "lockstep/options.h"

namespace lockstep::cli {

/// Without a folder it changes nothing, and names are left to the library, which knows the cache.
struct ModelsFolder {
  /// It sets `path`.
  Flag flag();

  /// Turns the name of one of the folder's models into its path, and sets an empty `quant` if the
  /// name asks for one at load. Any other name is a not_found error, unless it is a path.
  /// Returns the name as `list` gives it, or an empty string if nothing has changed.
  std::string resolve(std::string& model, std::string& quant) const;
  /// The same for the model and the drafter.
  void resolve(EngineOptions& options) const;
  /// The drafter alone. Like an adapter, it need not be in the folder.
  void resolve_drafter(EngineOptions& options) const;

  std::filesystem::path path;
  /// Whether a name that is not the folder's is left as it is. A server keeps such a model loaded
  /// beside those that it offers.
  bool allows_others = false;
};

}  // namespace lockstep::cli
