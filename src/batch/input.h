// Reads a batch's input: lines in OpenAI's batch format, bare request bodies, and plain prompts.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "batch/format.h"

namespace lockstep::batch {

constexpr std::size_t kMaxBatchLines = 2'000'000;

/// For the lines that name no route.
struct InputOptions {
  std::string url;       // If it is empty, each line's form decides.
  bool embeds = false;   // A text or an `input` is then to be embedded, and not answered.
  bool is_text = false;  // Every line is a prompt, even one that looks like JSON.
};

/// A bad line has a `problem`; a file without any good line is an Error that gives its `name`.
std::vector<BatchLine> parse_batch(std::string_view bytes, std::string_view name,
                                   const InputOptions& options = {});

}  // namespace lockstep::batch
