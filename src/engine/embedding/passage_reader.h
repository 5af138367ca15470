#pragma once

#include <memory>
#include <span>

#include "engine/embedding/passage.h"
#include "engine/embedding/pooling.h"
#include "model/state.h"
#include "runners/cpu/encoder.h"

namespace lockstep::engine {

/// The part of a passage that one pass reads.
struct Piece {
  const Passage* passage = nullptr;
  TokenRange tokens;
  TokenRange wanted;   // those whose hidden states return; for a decoder, the last ones
  model::State state;  // a decoder's, of the tokens before these; empty at the start
};

/// A model that gives final hidden states. One thread at a time may call it or touch its states.
class PassageReader {
 public:
  virtual ~PassageReader() = default;

  /// Whether a token sees only those before it, so that a passage can be read in pieces.
  virtual bool is_causal() const = 0;
  /// One pass, which gives the wanted states in order and advances each piece's state.
  virtual cpu::HiddenStates read(std::span<Piece> pieces) = 0;
};

/// Loads the weights. Give a decoder no head, or each wanted state costs a row of logits.
std::unique_ptr<PassageReader> make_passage_reader(const model::Blueprint& blueprint,
                                                   const cpu::NativeOptions& options,
                                                   std::shared_ptr<ThreadPool> pool);
/// For a runner whose steps return hidden states.
std::unique_ptr<PassageReader> make_passage_reader(std::unique_ptr<model::Runner> runner);

}  // namespace lockstep::engine
