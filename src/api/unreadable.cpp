#include "api/unreadable.h"

#include "base/error.h"
#include "base/log.h"
#include "media/decode.h"

namespace lockstep::api {
namespace {

/// Empty if the model can read the item.
std::string note_for_media(const Media& media, const ModelFacts& facts) {
  std::string_view what = "an image or a sound";
  std::string reason = "the model has no projector that reads it (--mmproj)";
  if (!facts.why_no_projector.empty()) reason += ": " + facts.why_no_projector;
  try {
    const bool is_sound = media::kind_of(media.bytes()) == media::Kind::sound;
    if (is_sound ? facts.reads_audio : facts.reads_images) {
      media::check_decodes(media.bytes());
      return "";
    }
    what = is_sound ? "a sound" : "an image";
  } catch (const Error& error) {
    reason = error.what();
  }
  warn_of_note(what, reason);
  return note_in_place_of(what);
}

}  // namespace

std::string note_in_place_of(std::string_view what) {
  return fmt::format("[Left out: {}, which you cannot read. If you need it, get it as text.]",
                     what);
}

void warn_of_note(std::string_view what, std::string_view reason) {
  notify(LogLevel::warning, "putting a note in place of {}: {}", what, reason);
}

std::string why_no_projector(const ModelFacts& facts) {
  if (facts.why_no_projector.empty()) return "none is loaded (--mmproj)";
  return "the one that comes with it is not used: " + facts.why_no_projector;
}

bool ends_with_question(std::span<const Message> messages) {
  return !messages.empty() && messages.back().role == "user" &&
         (messages.size() == 1 || messages[messages.size() - 2].role != "tool");
}

std::optional<std::vector<Message>> without_unreadable_media(std::span<const Message> messages,
                                                             const ModelFacts& facts) {
  std::optional<std::vector<Message>> changed;
  const std::size_t earlier = messages.size() - (ends_with_question(messages) ? 1 : 0);
  for (std::size_t i = 0; i < earlier; ++i) {
    const std::string_view content = messages[i].content;
    std::string text;
    std::vector<Attachment> kept;
    std::size_t done = 0;
    for (const auto& [media, offset] : messages[i].attachments) {
      // The formatter refuses such a place, and says why.
      if (offset < done || offset > content.size()) return std::nullopt;
      text += content.substr(done, offset - done);
      done = offset;
      const std::string note = note_for_media(media, facts);
      if (note.empty()) kept.push_back({media, text.size()});
      text += note;
    }
    if (kept.size() == messages[i].attachments.size()) continue;
    if (!changed) changed.emplace(messages.begin(), messages.end());
    (*changed)[i].content = text.append(content.substr(done));
    (*changed)[i].attachments = std::move(kept);
  }
  return changed;
}

}  // namespace lockstep::api
