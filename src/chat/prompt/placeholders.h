// Follows things through a chat template. A placeholder goes into a message as text, and is looked
// for in the rendering. That shows where an image belongs, where trusted markup goes, and whether
// the template has left a message out.

#pragma once

#include <cstddef>
#include <functional>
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

/// How the model's own processor writes one item. All of it may be empty.
struct ItemWording {
  std::string part_type;  // "image" or "audio"
  std::string written;    // what a template writes for such a part
  // These go around the item, and are tokenized together with the text beside them.
  std::string before;
  std::string after;
};

/// It is given an item and its number, from 1. It may be empty.
using WordingOf = std::function<ItemWording(const Media&, std::size_t number)>;

/// A prompt's text, cut at its images and sounds.
struct MediaSplit {
  std::vector<MarkedText> texts;  // one more than `media`
  std::vector<Media> media;
  std::vector<ItemWording> wordings;  // of `media`
};

/// Carries attachments through a template.
class MediaPlaceholders {
 public:
  /// The messages, with a placeholder in their content for each attachment.
  std::vector<Message> insert_into(std::span<const Message> messages, const WordingOf& wording_of);
  /// Whether a template may know any of them as a part of a message.
  bool has_parts() const;
  std::vector<Placeholders::Found> find_in(std::string_view text) const {
    return placeholders_.find_in(text);
  }
  const ItemWording& wording(std::size_t index) const { return items_[index].wording; }
  /// An attachment that the template has left out is an invalid_argument error.
  MediaSplit split(MarkedText rendered) const;

 private:
  struct Item {
    Media media;
    std::size_t message;
    ItemWording wording;
  };

  Placeholders placeholders_;
  std::vector<Item> items_;
};

}  // namespace lockstep::chat
