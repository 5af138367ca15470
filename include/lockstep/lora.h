#pragma once

#include <string>

// A LoRA adapter changes some of a model's matrices by a product of two thin ones. An engine loads
// its adapters with the model, and each request chooses and scales its own. See docs/lora.md.

namespace lockstep {

/// An adapter to load, or to merge into a model.
struct LoraAdapter {
  /// A PEFT folder, a GGUF adapter, or `owner/name` on the hub.
  std::string path;
  /// Multiplies the adapter's change, for requests that choose no adapters of their own.
  float scale = 1;
};

/// One of a request's adapters.
struct LoraScale {
  int id = 0;       ///< The adapter's index in EngineOptions::lora.
  float scale = 1;  ///< 0 leaves the adapter out.

  bool operator==(const LoraScale&) const = default;
};

/// An adapter that an engine has loaded.
struct LoadedAdapter {
  int id = 0;
  std::string path;  ///< As it was asked for.
  /// Of the adapter's values as they run. It does not depend on its name, place or format.
  std::string digest;
};

}  // namespace lockstep
