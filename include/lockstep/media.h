#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Stands for the next item in the text of a MediaPrompt.
inline constexpr std::string_view kMediaMarker = "<__media__>";

/// The limit of one item's file.
inline constexpr std::size_t kMaxMediaBytes = std::size_t{64} << 20;

/// An image or a sound, as the bytes of its file. Its format is told from those, when an engine
/// reads it. Copies share the bytes.
class Media {
 public:
  static Media from_bytes(std::string bytes);
  static Media from_file(const std::filesystem::path& path);
  /// Takes `data:image/…;base64,…`, `data:audio/…;base64,…` or bare base 64. It never opens a path
  /// or a URL, so it suits text from others.
  static Media from_data_uri(std::string_view uri);

  std::string_view bytes() const { return *bytes_; }

 private:
  explicit Media(std::shared_ptr<const std::string> bytes) : bytes_(std::move(bytes)) {}

  std::shared_ptr<const std::string> bytes_;
};

/// An item, and its place in a text.
struct Attachment {
  Media media;
  std::size_t offset = 0;  ///< The bytes of text that come before it.
};

/// Plain text in which each kMediaMarker takes the next item, and the counts must match. A text
/// with no marker is followed by a space and a marker for each item.
struct MediaPrompt {
  std::string text;
  std::vector<Media> media;
};

/// Takes the markers out of `text` and returns the items at their places, by MediaPrompt's rules.
std::vector<Attachment> attach_at_markers(std::string& text, std::vector<Media> media);

}  // namespace lockstep
