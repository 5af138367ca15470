// Images and sounds, as the layers above a runner see them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/media.h"
#include "media/item.h"
#include "model/runner.h"
#include "model/salt.h"

namespace lockstep::model {

/// The work of encoding one chunk, in pieces of about a twentieth of a second. It is for the thread
/// that steps the runner, between steps.
class Encoding {
 public:
  virtual ~Encoding() = default;

  /// Does the next piece. It returns the rows after the last one, and null until then.
  virtual std::shared_ptr<const InputRows> advance() = 0;
};

/// A part of an item that is encoded, and read by the model, as a whole: a tile of an image, or
/// half a minute of sound.
class MediaChunk {
 public:
  virtual ~MediaChunk() = default;

  /// A media token for each row. Together they spell a digest of all that the rows depend on,
  /// so equal token lists still mean equal state.
  virtual std::span<const Token> tokens() const = 0;
  /// What the chunk's rows will be, without their values.
  virtual const InputRows& layout() const = 0;
  /// It takes one piece if the chunk was encoded lately under the same salt. The chunk must
  /// outlive it.
  virtual std::unique_ptr<Encoding> encode(Salt salt) const = 0;
};

/// A chunk in a prompt.
struct PlacedChunk {
  int start = 0;  // the tokens before it
  std::shared_ptr<const MediaChunk> chunk;
  Salt salt = kNoSalt;  // the request's
  bool whole = false;   // one feed must hold all of it
  /// What its Encoding gave. It is set only from then until the chunk has been fed.
  std::shared_ptr<const InputRows> rows;

  int end() const { return start + static_cast<int>(chunk->tokens().size()); }
  /// Throws if `rows` is not set.
  const InputRows& encoded() const;
};

/// The one of `chunks`, which are in order, that holds the token at `position`. It may be null.
const PlacedChunk* chunk_at(std::span<const PlacedChunk> chunks, int position);

/// What takes the place of one marker.
struct MediaItem {
  std::vector<Token> tokens;  // those of the chunks, and the model's own around them
  std::vector<std::shared_ptr<const MediaChunk>> chunks;
};

/// How the model's own processor writes an item into a prompt.
struct Wording {
  /// What the model's chat template writes for an item, which the item replaces.
  std::string placeholder;
  /// Plain text that is put around the item, and tokenised together with the text beside it.
  std::string before;
  std::string after;
};

/// Turns images or sounds into input rows for one model.
class Projector {
 public:
  virtual ~Projector() = default;

  /// Decodes and cuts up an item, but encodes nothing. Any threads may call it at once.
  virtual MediaItem read(const Media& media) const = 0;
  /// Likewise. It is empty for a projector that writes all of an item's text itself.
  virtual Wording wording(media::Kind /*kind*/) const { return {}; }
  /// How many chunks have been encoded so far. Likewise.
  virtual std::uint64_t encoded_chunks() const = 0;
};

/// Lets a runner that takes feeds of rows take feeds with media tokens. One that reads chunks by
/// itself is returned as it is.
/// With `keeps_state_format`, saved state is that of `runner` alone, and cannot end inside a chunk.
std::unique_ptr<Runner> with_media(std::unique_ptr<Runner> runner, bool keeps_state_format = false);

}  // namespace lockstep::model
