// Follows things through a chat template. A placeholder goes into a message as text, and is looked
// for in the rendering. That shows where an image belongs, where trusted markup goes, and whether
// the template has left a message out.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/template.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

using jinja::MarkedText;

/// Numbered placeholders. They start with a random prefix, so no text that a caller types can pass
/// for one. They are all digits, so they outlast a template's escaping and changes of case.
class Placeholders {
 public:
  struct Found {
    std::size_t index;  ///< As given to text_for().
    std::size_t begin;  ///< This and the next are offsets in the rendering.
    std::size_t end;
  };

  std::string text_for(std::size_t index);
  /// In order. One that the template has cut short is an invalid_argument error.
  std::vector<Found> find_in(std::string_view rendered) const;

 private:
  std::string prefix_;
  std::size_t count_ = 0;  // one more than the highest index
};

/// A prompt's text, cut at its images and sounds.
struct MediaSplit {
  std::vector<MarkedText> texts;  // one more than `media`
  std::vector<Media> media;
};

/// Carries attachments through a template.
class MediaPlaceholders {
 public:
  /// The messages, with a placeholder in their content for each attachment.
  std::vector<Message> insert_into(std::span<const Message> messages);
  /// An attachment that the template has left out is an invalid_argument error.
  MediaSplit split(MarkedText rendered) const;

 private:
  struct Item {
    Media media;
    std::size_t message;
  };

  Placeholders placeholders_;
  std::vector<Item> items_;
};

}  // namespace lockstep::chat
