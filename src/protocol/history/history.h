// Turns the parts of a client's conversation into messages. The other files of this folder read
// the parts of one route each.
//
// A part that is malformed is an error, except in a tool's result. One that is valid but beyond the
// model, such as a PDF or a type that is new, becomes a note; api/unreadable.h gives the reason.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json_reader.h"
#include "lockstep/chat.h"

namespace lockstep::protocol {

struct Thinking {
  std::string text;
};

struct Unreadable {
  std::string what;  ///< A phrase for the note, such as "an image".
  Error reason;
};

/// Thinking that only its provider can read. It leaves a warning and no note.
struct RedactedThinking {
  std::string place;
};

using ContentPart = std::variant<std::string, Media, Thinking, RedactedThinking, Unreadable>;
using ContentParts = std::vector<ContentPart>;

Unreadable unreadable(const JsonReader& part, std::string what);
/// For a part whose type is not known.
Unreadable unknown_part(const JsonReader& part);
/// An image or a sound, as a data URI or bare base 64.
Media read_media(const JsonReader& data);
/// The same, but data that cannot be used is no error.
ContentPart media_part(const JsonReader& data, std::string what);
/// What a provider's own tool returned, as JSON text without what is encrypted.
ContentPart provider_result(const JsonReader& result);
/// The arguments of an earlier call. They need not be an object, nor even JSON.
std::string arguments_text(const JsonReader& arguments);
/// Clients pass on whatever their tool returned. So JSON that is no list of parts is shown as its
/// text, and a part that `add_part` finds malformed becomes a note.
ContentParts read_tool_result(
    const JsonReader& result,
    const std::function<void(const JsonReader& part, ContentParts& parts)>& add_part);

class History {
 public:
  /// Adds a message. A newline goes between two texts, and nothing beside an image or a sound.
  Message& add(std::string role, std::span<const ContentPart> parts = {});
  /// Adds to the last message if that is the assistant's, and otherwise to a new one.
  Message& extend_assistant(std::span<const ContentPart> parts = {});
  /// For what is in no one's turn. It goes before the text of the next user's or tool's message,
  /// so that turns still alternate.
  void add_aside(ContentPart part) { asides_.push_back(std::move(part)); }
  /// Warns of something that is left out without a note, or is shown in another form.
  void warn(const JsonReader& part, std::string_view change);

  std::vector<Message>& messages() { return messages_; }
  /// Refuses what cannot be read in the user's newest message, or else logs the warnings.
  std::vector<Message> finish();

 private:
  void append(Message& message, std::span<const ContentPart> parts);

  std::vector<Message> messages_;
  ContentParts asides_;
  std::optional<Error> last_message_error_;
  // Each kind of change is reported once, with its first reason or place.
  std::map<std::string, std::string> notes_;
  std::map<std::string, std::string> changes_;
};

}  // namespace lockstep::protocol
