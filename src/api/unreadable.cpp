#include "api/unreadable.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "media/decode.h"

namespace lockstep::api {
namespace {

/// Empty if the model can read the item.
std::string note_for_media(const Media& media, const ModelFacts& facts, DecodedFiles& decoded,
                           std::optional<std::string_view> tenant) {
  std::string_view what = "an image or a sound";
  std::string reason = "the model has no projector that reads it (--mmproj)";
  if (!facts.why_no_projector.empty()) reason += ": " + facts.why_no_projector;
  try {
    const bool is_sound = media::kind_of(media.bytes()) == media::Kind::sound;
    if (is_sound ? facts.reads_audio : facts.reads_images) {
      decoded.check(media.bytes(), tenant);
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

void DecodedFiles::check(std::string_view file, std::optional<std::string_view> tenant) {
  if (!tenant) return media::check_decodes(file);
  // Two files with one hash would only turn a note into an error.
  const std::uint64_t key = hash_text(file, hash_text(*tenant));
  std::unique_lock lock(mutex_);
  if (known_.find(key) != nullptr) return;
  lock.unlock();
  media::check_decodes(file);
  lock.lock();
  known_.add(key, true, 1);
}

std::string note_in_place_of(std::string_view what) {
  return fmt::format("[Left out: {}, which you cannot read. If you need it, get it as text.]",
                     what);
}

void warn_of_note(std::string_view what, std::string_view reason) {
  notify(LogLevel::warning, "putting a note in place of {}: {}", what, reason);
}

std::string why_no_projector(const ModelFacts& facts) {
  if (!facts.why_no_projector.empty()) {
    return "the one that comes with it is not used: " + facts.why_no_projector;
  }
  std::error_code unknown;
  const bool is_download =
      is_regular_file(facts.path, unknown) && !std::filesystem::exists(facts.name, unknown);
  if (!is_download) return "none is loaded (--mmproj)";
  return "none is loaded (--mmproj); if its repository has one, `pull --update` downloads it";
}

bool ends_with_question(std::span<const Message> messages) {
  return !messages.empty() && messages.back().role == "user" &&
         (messages.size() == 1 || messages[messages.size() - 2].role != "tool");
}

std::optional<std::vector<Message>> without_unreadable_media(
    std::span<const Message> messages, const ModelFacts& facts, DecodedFiles& decoded,
    std::optional<std::string_view> tenant) {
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
      const std::string note = note_for_media(media, facts, decoded, tenant);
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
