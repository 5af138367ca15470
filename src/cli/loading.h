#pragma once

#include <string_view>

#include "cli/terminal/progress_bar.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"

/// Loading, with a progress bar.
namespace lockstep::cli {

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
