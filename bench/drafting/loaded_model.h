// A model's runner without the step loop, for benchmarks that make their own rounds.
#pragma once

#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>

#include "runners/backend/loader.h"

namespace lockstep::drafting {

struct LoadedTarget {
  /// With an empty `drafter`, it has none.
  LoadedTarget(const std::string& model, const std::string& drafter, int threads)
      : LoadedTarget(runners::open_backend(options_for(model, drafter, threads))) {
    if (!drafter.empty() && !runner().caps().drafter) {
      throw std::runtime_error(drafter + " is not a trained drafter");
    }
  }

  static EngineOptions options_for(const std::string& model, const std::string& drafter,
                                   int threads) {
    EngineOptions options = {.model = model, .context_length = 4096, .threads = threads};
    options.draft_model = drafter;
    options.drafter_auto = false;
    return options;
  }

  model::Runner& runner() const { return *runners.target; }

  tokenizer::Tokenizer tokenizer;
  runners::Runners runners;

 private:
  explicit LoadedTarget(const std::unique_ptr<runners::Backend>& backend)
      : tokenizer(backend->read_tokenizer()) {
    backend->info();
    runners = backend->load();
  }
};

inline double milliseconds_now() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

}  // namespace lockstep::drafting
