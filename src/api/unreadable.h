// What becomes of a part of a conversation that the model cannot read.
//
// A client sends its whole history again with every turn, so refusing one part of it would refuse
// every later turn too. A note takes that part's place instead. Only the user's newest message is
// refused, since its writer can still change it.

#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/lru_cache.h"
#include "lockstep/chat.h"
#include "lockstep/info.h"

namespace lockstep::api {

/// `what` is a phrase such as "an image".
std::string note_in_place_of(std::string_view what);
void warn_of_note(std::string_view what, std::string_view reason);

/// For a model without a projector in use. It continues "... needs the model's projector, and".
std::string why_no_projector(const ModelFacts& facts);

/// Whether the last message is the user's own. One that follows a tool's result is not, since that
/// is where frameworks put the files that the tool returned.
bool ends_with_question(std::span<const Message> messages);

/// Remembers the files of each tenant that are whole, so that a history's are not decoded at every
/// turn only to find that out again. Any thread may use it.
class DecodedFiles {
 public:
  /// Throws if the file cannot be decoded. Without a tenant, nothing is remembered.
  void check(std::string_view file, std::optional<std::string_view> tenant);

 private:
  static constexpr std::size_t kMaxFiles = 4096;

  std::mutex mutex_;
  LruCache<std::uint64_t, bool> known_{kMaxFiles};
};

/// The messages with notes for the images and sounds that are broken, or of a kind that the model
/// does not read. Unset if there are none.
std::optional<std::vector<Message>> without_unreadable_media(
    std::span<const Message> messages, const ModelFacts& facts, DecodedFiles& decoded,
    std::optional<std::string_view> tenant);

}  // namespace lockstep::api
