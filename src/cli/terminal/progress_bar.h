// A progress bar, and loading a model behind one.

#pragma once

#include <chrono>

#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "os/console.h"

namespace lockstep::cli {

/// Shows a long job on stderr, and stops it cleanly on Ctrl-C. A terminal gets a bar that is erased
/// at the end; a log gets a line every few seconds.
class ProgressBar {
 public:
  /// `unit` is what the `evaluate` stage counts.
  explicit ProgressBar(const char* unit = "tokens") : unit_(unit) {}
  ~ProgressBar();

  /// Valid while this object lives.
  ProgressHandler handler();

 private:
  using Clock = std::chrono::steady_clock;

  void update(const Progress& progress);

  const char* unit_;
  InterruptGuard interrupts_;
  Progress first_;  // of the current stage
  Clock::time_point started_;
  Clock::time_point next_update_;
};

inline Tokenizer load_tokenizer(std::string_view model) {
  ProgressBar bar;
  return Tokenizer::load(model, bar.handler());
}

inline Engine load_engine(EngineOptions options) {
  ProgressBar bar;
  options.on_progress = bar.handler();
  return Engine(options);
}

inline Embedder load_embedder(EmbedderOptions options) {
  ProgressBar bar;
  options.on_progress = bar.handler();
  return Embedder(options);
}

}  // namespace lockstep::cli
