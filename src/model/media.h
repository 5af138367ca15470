// Images and sounds, as the layers above a runner see them.
#pragma once

#include <memory>
#include <vector>

#include "lockstep/media.h"
#include "model/runner.h"
#include "model/salt.h"

namespace lockstep::model {

/// A part of an item that is encoded, and read by the model, as a whole: a tile of an image, or
/// half a minute of sound.
class MediaChunk {
 public:
  virtual ~MediaChunk() = default;

  /// A media token for each row. Together they spell a digest of all that the rows depend on,
  /// so equal token lists still mean equal state.
  virtual std::span<const Token> tokens() const = 0;
  /// Slow, unless it was done lately under the same salt. For the thread that steps the runner.
  virtual std::shared_ptr<const InputRows> encode(Salt salt) const = 0;
};

/// A chunk in a prompt.
struct PlacedChunk {
  int start = 0;  // the tokens before it
  std::shared_ptr<const MediaChunk> chunk;
  Salt salt = kNoSalt;  // the request's

  int end() const { return start + static_cast<int>(chunk->tokens().size()); }
};

/// What takes the place of one marker.
struct MediaItem {
  std::vector<Token> tokens;  // those of the chunks, and the model's own around them
  std::vector<std::shared_ptr<const MediaChunk>> chunks;
};

/// Turns images or sounds into input rows for one model.
class Projector {
 public:
  virtual ~Projector() = default;

  /// Decodes and cuts up an item, but encodes nothing. Any threads may call it at once.
  virtual MediaItem read(const Media& media) const = 0;
  /// How many chunks have been encoded so far. Likewise.
  virtual std::uint64_t encoded_chunks() const = 0;
};

/// Lets `runner`, which must take feeds of rows, take feeds with media tokens.
std::unique_ptr<Runner> with_media(std::unique_ptr<Runner> runner);

}  // namespace lockstep::model
