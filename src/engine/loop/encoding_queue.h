// Encodes the images and sounds that running choices have reached, a piece between two steps.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/loop/choice.h"
#include "model/media.h"

namespace lockstep::engine {

/// A chunk joins the queue when a choice's state has come up to it, so one that cached state covers
/// is never encoded. A request's next chunk joins at the back, so requests take turns. Only the
/// first is worked on, since the memory plan counts one encoding. The rows go to the request's
/// PlacedChunk, where all its choices find them.
class EncodingQueue {
 public:
  /// Does one piece of work, if there is any. An error in it fails the request concerned.
  void advance(std::span<const std::unique_ptr<Choice>> running);
  /// Lets go of the rows and the work that none of the choices needs. Call it before a choice that
  /// has stopped is destroyed.
  void release(std::span<const std::unique_ptr<Choice>> running);

  /// Whether a chunk is waiting for its rows.
  bool busy() const;

 private:
  struct Entry {
    model::PlacedChunk* placed = nullptr;
    std::unique_ptr<model::Encoding> encoding;

    bool waits() const { return placed->rows == nullptr; }
  };

  std::vector<Entry> entries_;  // in the order in which they were reached
};

}  // namespace lockstep::engine
