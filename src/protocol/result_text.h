// Whole /completion results, whose probabilities are written without a JSON tree.
#pragma once

#include <string>

#include "base/lazy_json.h"
#include "lockstep/generation.h"

namespace lockstep::protocol {

/// result_json() with the probabilities that the request asked for. It does not refer to
/// `generation` afterwards.
LazyObject result_object(const Generation& generation, int choice);

/// The result of the only choice, or an array with that of each.
std::string results_text(const Generation& generation);

}  // namespace lockstep::protocol
