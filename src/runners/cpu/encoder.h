#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "runners/cpu/native_runner.h"

namespace lockstep::cpu {

/// A whole text, or a pair of texts.
struct EncoderInput {
  std::span<const Token> tokens;  // at least one, all within the vocabulary and the context
  std::size_t second_text = 0;    // where the second text of a pair starts; 0 without one
  std::size_t first_output = 0;   // the tokens whose hidden states are wanted
  std::size_t outputs = 0;
};

/// Hidden states after the final norm, in the order of the inputs. Valid until the next pass.
struct HiddenStates {
  const float* values = nullptr;
  std::size_t stride = 0;

  const float* operator[](std::size_t row) const { return values + row * stride; }
};

/// Executes a blueprint that is an encoder, on the native kernels. It keeps nothing between passes,
/// and a state's bits depend on its own input alone. One thread at a time may call it.
class Encoder {
 public:
  /// Reads and repacks the weights. The options must have a context length.
  Encoder(const model::Blueprint& blueprint, const NativeOptions& options,
          std::shared_ptr<ThreadPool> pool);
  ~Encoder();

  static NativeFootprint footprint(const model::Blueprint& blueprint, const NativeOptions& options);

  /// One pass, over one input or over several that have at most max_step_tokens together.
  HiddenStates encode(std::span<const EncoderInput> inputs);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep::cpu
