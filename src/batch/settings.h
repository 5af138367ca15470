// Hashes of what decides a batch's results besides its lines, so that a run with other settings
// cannot add to them. They leave out whatever changes only the speed. Results store them, so the
// hash of the same settings must never change.

#pragma once

#include <cstdint>
#include <string>

#include "server/service.h"

namespace lockstep::batch {

/// A batch's models and flags.
struct Setup {
  server::Models models;
  options::ServiceOptions options;
  EngineOptions given;  ///< As the flags had them, before the model filled anything in.
};

/// The hash that results store, in the newest format.
std::uint64_t hash_settings(const Setup& setup);

/// What the hash of a file in format 1 shows.
enum class Format1Match {
  no,
  yes,
  /// It matches without the defaults that release 0.1.0 did not read from a model.
  without_newer_defaults,
};
Format1Match match_format_1(const Setup& setup, std::uint64_t stored_hash);

/// What to add to the refusal of a file in format 1: the flags that give the default model of its
/// release, if this batch has today's. It is empty or starts with punctuation.
std::string format_1_advice(const Setup& setup);

}  // namespace lockstep::batch
