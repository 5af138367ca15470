// Shows images and sounds to a template that knows of them, as transformers does: as parts of a
// message's content, for each of which the template writes a token of its own.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "chat/prompt/placeholders.h"

namespace lockstep::chat {

/// Serves one rendering.
class MediaParts {
 public:
  explicit MediaParts(const MediaPlaceholders& items) : items_(items) {}

  /// Turns the content of those `messages` that hold items into lists of parts. With `only_user`,
  /// the items of other roles stay in their text.
  void split_content(Json& messages, bool only_user);
  /// Whether any of those lists holds text.
  bool has_words() const { return has_words_; }

  /// The rendering with each item's placeholder in the place of what the template wrote for it, as
  /// if the item had stayed in the text. Nothing unless the template wrote exactly one for each.
  std::optional<MarkedText> restore(const MarkedText& rendered) const;

 private:
  void add_parts(std::string_view text, Json& parts);

  struct Part {
    std::string placeholder;
    std::string_view written;  // what the template should write
  };

  const MediaPlaceholders& items_;
  std::vector<Part> parts_;  // in the order in which the template gets them
  bool has_words_ = false;
};

}  // namespace lockstep::chat
