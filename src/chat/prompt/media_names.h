#pragma once

#include <span>
#include <string>
#include <vector>

#include "chat/prompt/chat_template.h"

namespace lockstep::chat {

/// A prompt's text, cut at its images and sounds.
struct MediaSplit {
  std::vector<MarkedText> texts;  // one more than `media`
  std::vector<Media> media;
};

/// Carries attachments through a template. Each goes as a name that no caller can foresee, so no
/// text that anyone types can take an item's place.
class MediaNames {
 public:
  /// The messages, with names in their content for their attachments.
  std::vector<Message> name_attachments(std::span<const Message> messages);

  /// An attachment that the template has left out is an invalid_argument error.
  MediaSplit split(MarkedText rendered) const;

 private:
  struct Named {
    Media media;
    std::size_t message;
  };

  std::string prefix_;
  std::vector<Named> named_;
};

}  // namespace lockstep::chat
