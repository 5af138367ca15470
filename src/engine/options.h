// The settings of the step loop and its caches, as the loader works them out from EngineOptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/lora.h"

namespace lockstep {
class ThreadPool;
}

namespace lockstep::engine {

/// Where to keep the state of a model that cannot be cut back to any length.
struct CheckpointOptions {
  std::size_t max_bytes = std::size_t{160} << 20;  // for one conversation; 0 takes none
  int max_count = 8;                               // likewise; 0 is no limit
  int min_gap = 64;                                // tokens between message boundaries
  int fallback_interval = 256;                     // in a prompt without any; 0 is off
};

/// None of these changes a token, but for the adapters at the end.
struct Options {
  int max_running = 16;    // requests; later ones wait their turn
  int max_waiting = 4096;  // more is a limit_exceeded error
  /// Prompt tokens in a step in which others are generating. It bounds the gaps in their streams.
  int mixed_prompt_tokens = 64;

  /// For all sequences, running and cached. Past it the engine evicts, then pauses the newest
  /// requests. The oldest always runs, so allow for at least one full context.
  std::size_t state_bytes = std::numeric_limits<std::size_t>::max();
  /// If set, it takes the place of `state_bytes`, for a budget that other models draw on too. It is
  /// told what this model's state takes now, and returns the most that it may take.
  std::function<std::size_t(std::size_t used_bytes)> shared_budget;
  /// The part of it that the prefix cache may hold. 0 turns the cache off.
  std::size_t cache_bytes = std::size_t{2} << 30;
  CheckpointOptions checkpoints;

  std::filesystem::path cache_dir;  // empty keeps nothing on disk
  std::uint64_t cache_dir_bytes = std::uint64_t{8} << 30;
  /// After a step, this much for each of its tokens, and for 8 more, may go to the cache folder.
  std::size_t write_ahead_bytes = std::size_t{256} << 10;

  /// The threads that sample between two passes. Without it the loop's own thread does.
  std::shared_ptr<ThreadPool> pool;

  /// The digests of the runner's LoRA adapters, by id, and the scales for a request that gives
  /// none.
  std::vector<std::string> adapter_digests;
  std::vector<LoraScale> default_lora;
};

}  // namespace lockstep::engine
