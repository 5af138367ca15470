// Shows a generation to the person who waits for it.

#pragma once

#include "lockstep/generation.h"
#include "os/console.h"

namespace lockstep::cli {

enum class Echo {
  off,
  exact,        // stdout ends where the content does
  whole_lines,  // for an answer that others follow
};

/// Reads a generation to its end, and cancels it on Ctrl-C. Content and tool calls are
/// echoed to stdout and reasoning to stderr, one choice after another.
void follow(Generation& generation, Echo echo, const InterruptGuard& interrupts);

/// Says on stderr if the answer or the prompt was cut to fit the context.
void warn_of_cuts(const Result& result);

/// Token counts and speeds, and the seed.
void show_statistics(const Result& result);

}  // namespace lockstep::cli
