#pragma once

#include <cstdint>

#include "server/service.h"

namespace lockstep::batch {

/// Hashes of what decides a batch's results besides its lines. They leave out whatever changes only
/// the speed. Results store them, so what goes into one must never change.
struct BatchSettings {
  /// Of the flags, and of what the models compute for one short input.
  std::uint32_t format_1 = 0;
  /// Of that too, and of the models' weights, tokenizers, templates and context sizes.
  std::uint64_t format_2 = 0;

  std::uint64_t in_format(int format) const { return format == 1 ? format_1 : format_2; }
};

/// `given_context` is the value of -c, or 0.
BatchSettings hash_batch_settings(const server::Models& models,
                                  const server::ServiceOptions& options, int given_context);

}  // namespace lockstep::batch
