#pragma once

#include <filesystem>

#include "cli/command.h"
#include "lockstep/engine.h"

namespace lockstep::cli {

/// The file of --session, which carries the model's state from one run to the next. Without the
/// flag, every call does nothing.
class SessionFile {
 public:
  Flags flags();

  /// Throws a UsageError if the flags contradict one another or the engine's options.
  void check(const EngineOptions& options) const;

  /// A file that is not there yet is no error, unless it is only to be read.
  void load(Engine& engine) const;

  /// Saves the prompt and the first choice.
  void save(Engine& engine, const Result& result) const;

 private:
  std::filesystem::path path_;
  bool read_only_ = false;
};

}  // namespace lockstep::cli
