#pragma once

#include "model/runner.h"

namespace lockstep::model {

/// Throws for a step that breaks the Runner's contract or the limits in its caps().
void check_feeds(const Runner& runner, std::span<const Feed> feeds);

}  // namespace lockstep::model
