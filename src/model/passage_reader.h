// The interface of a model that gives hidden states, for embeddings and reranking.
//
// An encoder implements it directly and reads each passage whole. A decoder gets it from its
// Runner, and can read a passage in pieces.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "model/state.h"

namespace lockstep::model {

/// The tokens of one input: a text, or a query joined to a document.
struct Passage {
  std::vector<Token> tokens;
  std::size_t second_text = 0;  // where the document of a pair starts, for a model with token types
  std::size_t unpooled = 0;     // leading tokens that the pooling leaves out
  bool truncated = false;
};

struct TokenRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t size() const { return end > begin ? end - begin : 0; }
};

/// Hidden states after the final norm, in the order of the inputs. Valid until the next pass.
struct HiddenStates {
  const float* values = nullptr;
  std::size_t stride = 0;

  const float* operator[](std::size_t row) const { return values + row * stride; }
};

/// The part of a passage that one pass reads.
struct Piece {
  const Passage* passage = nullptr;
  TokenRange tokens;
  TokenRange wanted;  // those whose hidden states return; for a decoder, the last ones
  State state;        // a decoder's, of the tokens before these; empty at the start
};

/// A model that gives final hidden states. One thread at a time may call it or touch its states.
class PassageReader {
 public:
  virtual ~PassageReader() = default;

  /// Whether a token sees only those before it, so that a passage can be read in pieces.
  virtual bool is_causal() const = 0;
  /// One pass, which gives the wanted states in order and advances each piece's state.
  virtual HiddenStates read(std::span<Piece> pieces) = 0;
  /// Gives the system back what no piece holds, and returns the bytes.
  virtual std::size_t release_memory() { return 0; }
};

/// For a runner whose steps return hidden states.
std::unique_ptr<PassageReader> make_passage_reader(std::unique_ptr<Runner> runner);

/// Turns a pooled state into an embedding, or into a reranker's score for each label. Any threads
/// may call it at once.
using PooledLayers = std::function<std::vector<float>(std::span<const float> state)>;

}  // namespace lockstep::model
