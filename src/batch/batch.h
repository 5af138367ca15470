// Answers a file of requests through the server's routes, many at a time, and resumes from its own
// output. Nothing in a result depends on chance, the cache or the speed, so a batch that was
// interrupted ends with the same bytes as one that was not.

#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "batch/output.h"
#include "batch/settings.h"
#include "lockstep/progress.h"

namespace lockstep::batch {

class Batch {
 public:
  using Print = std::function<void(std::string_view)>;

  /// Opens the output as BatchOutput does. It needs no model, so that a mistake shows before one is
  /// loaded.
  Batch(std::vector<BatchLine> lines, std::string path, BatchOutput::Existing existing,
        Print print);

  /// The context size that earlier results were computed with, or 0.
  int earlier_context() const;

  /// Answers the lines that have no final result. `note` gets a line for each failure and a
  /// summary, and `on_progress` can stop it. Other settings than those of the earlier results are
  /// an error.
  void run(Setup setup, const Print& note, const ProgressHandler& on_progress);

 private:
  BatchStamp choose_stamp(const Setup& setup) const;

  std::vector<BatchLine> lines_;
  std::string path_;
  BatchOutput output_;
};

}  // namespace lockstep::batch
