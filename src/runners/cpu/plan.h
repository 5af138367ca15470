// What the parts of a network ask for as they are built. Nothing is read or allocated until the
// plan is complete, so building a network is also how its memory is estimated.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "base/hash.h"
#include "runners/cpu/experts/stored_experts.h"
#include "runners/cpu/native_runner.h"
#include "runners/cpu/state/sequence.h"
#include "runners/cpu/weights.h"

namespace lockstep::cpu {

/// Where an attention block's keys and values lie.
struct KvPlace {
  std::size_t group = 0;   // in StateLayout::kv_groups
  std::size_t offset = 0;  // in bytes, of its first head in a page
};

struct Plan {
  NativeOptions options;  // with the context length filled in
  int threads = 1;
  bool is_encoder = false;
  Weights weights;
  Weights::Home expert_home = Weights::Home::memory;  // for the blocks that are being built
  StoredExperts stored_experts;
  StateLayout state;
  std::map<const model::Attention*, KvPlace> kv_places;  // only while the network is being built
  int saved_streams = 0;  // by the blocks so far; see blocks/streams.h
  /// The most matrices that one loop multiplies a row by. Attention has four.
  std::size_t products_per_row = 4;
  std::uint64_t settings_hash = 0;
  /// In a trained drafter's plan while it is being built, the model that it drafts for.
  const model::Blueprint* target = nullptr;
  bool skips_first_row = false;  // its attention never sees the first position that it holds

  /// Records numbers that change the state but are in no weight, for Runner::identity(). A call
  /// that existing models reach must stay as it is, or their state files will no longer load.
  template <class... Numbers>
  void depends_on(Numbers... numbers) {
    const double values[] = {static_cast<double>(numbers)...};
    settings_hash = hash_bytes(std::as_bytes(std::span(values)), settings_hash);
  }

  /// The way to record a new field of the blueprint: it counts only for a model that uses it.
  template <class... Numbers>
  void depends_on_if(bool is_used, std::string_view field, Numbers... numbers) {
    if (!is_used) return;
    settings_hash = hash_text(field, settings_hash);
    depends_on(0, numbers...);
  }
};

}  // namespace lockstep::cpu
