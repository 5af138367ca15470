#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

/// What an engine is doing, as of its last step, and what it has done since it started.
struct Status {
  int running = 0;  ///< Requests, with those that are paused for memory.
  int waiting = 0;
  std::size_t state_bytes = 0;  ///< Running, cached and branches, counting what they share once.
  std::size_t cache_entries = 0;

  std::uint64_t steps = 0;
  std::uint64_t evaluated_tokens = 0;  ///< All that the steps read: prompts, output and drafts.
  std::uint64_t prompt_tokens = 0;     ///< Evaluated for finished choices, as are the next four.
  std::uint64_t cached_tokens = 0;
  std::uint64_t generated_tokens = 0;
  std::uint64_t drafted_tokens = 0;
  std::uint64_t accepted_tokens = 0;
  std::uint64_t evictions = 0;
  std::uint64_t pauses = 0;
  std::uint64_t disk_loads = 0;
  std::uint64_t media_encodes = 0;  ///< Tiles of images and stretches of sound.

  // For experts that are read from the model's file. A step counts each expert that it uses once.
  std::uint64_t expert_hits = 0;        ///< Found in memory.
  std::uint64_t expert_misses = 0;      ///< Read for the step, ahead of their use or not.
  std::uint64_t expert_read_bytes = 0;  ///< With those that were read ahead in vain.
};

}  // namespace lockstep
