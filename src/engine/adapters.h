// Turns a request's `lora` into what the runner and the caches need.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "lockstep/lora.h"
#include "lockstep/options.h"
#include "model/salt.h"

namespace lockstep::engine {

/// The adapters that one sequence runs with.
struct AdapterMix {
  /// None has a scale of 0. They are in the order of their digests, so that the bits do not depend
  /// on the order in which an engine loaded them.
  std::vector<LoraScale> scales;
  std::string description;  // of their contents and scales; empty if there are none

  /// Keeps this mix's state apart from any other's. Without adapters the salt stays as it is.
  model::Salt salted(model::Salt salt = model::kNoSalt) const {
    return model::add_to_salt(salt, "lora", description);
  }
};

/// A scale for each of `count` adapters, by id, with 0 for those that `lora` leaves out. An id that
/// is out of range or is repeated is an invalid_argument error.
std::vector<LoraScale> scale_of_each(std::span<const LoraScale> lora, std::size_t count);

/// The scale of each of the options' adapters, for a request that gives none.
std::vector<LoraScale> default_scales(const EngineOptions& options);

/// The adapters that a runner has loaded. In each function an empty `lora` means the default.
class Adapters {
 public:
  Adapters() = default;
  Adapters(std::vector<std::string> digests, std::span<const LoraScale> defaults)
      : digests_(std::move(digests)), defaults_(scale_of_each(defaults, digests_.size())) {}

  /// A list that leaves nothing to the default.
  std::vector<LoraScale> pin(std::span<const LoraScale> lora) const {
    return lora.empty() ? defaults_ : scale_of_each(lora, digests_.size());
  }
  AdapterMix mix(std::span<const LoraScale> lora = {}) const;

 private:
  std::vector<std::string> digests_;
  std::vector<LoraScale> defaults_;
};

}  // namespace lockstep::engine
