#pragma once

#include <cstdint>

#include "server/service.h"

namespace lockstep::cli {

/// A hash of what decides a batch's results besides its lines. It leaves out whatever changes only
/// the speed. `given_context` is the value of -c, since a fitted size follows the free memory.
std::uint32_t hash_batch_settings(const server::Models& models,
                                  const server::ServiceOptions& options, int given_context);

}  // namespace lockstep::cli
