// lockstep::Media: the bytes of an image or a sound, from memory, a file or a data URI.

#include "lockstep/media.h"

#include <algorithm>

#include "base/base64.h"
#include "base/error.h"
#include "base/strings.h"
#include "os/file.h"

namespace lockstep {
namespace {

/// What comes before the data in a data URI, and enough of any other URI to know it by.
constexpr std::size_t kMaxUriHeaderBytes = 256;

/// The base 64 of a data URI.
std::string_view data_of(std::string_view uri) {
  std::string header(uri.substr(0, std::min(uri.find(','), kMaxUriHeaderBytes)));
  // Neither is base 64, but nearly every URL or path has one.
  if (header.find_first_of(":.") == std::string::npos) return uri;
  header = ascii_lower(header);
  if (!header.starts_with("data:")) {
    fail(ErrorKind::unsupported,
         "media must be a data URI or base 64, since no URL or path is opened; it is '{:.60}'",
         uri);
  }
  const bool is_media = header.starts_with("data:image/") || header.starts_with("data:audio/") ||
                        header.starts_with("data:application/octet-stream;");
  if (!is_media || !header.ends_with(";base64") || header.size() == uri.size()) {
    fail(
        ErrorKind::invalid_argument,
        "the data URI starts '{:.60}'; expected data:image/TYPE;base64, or data:audio/TYPE;base64,",
        uri.substr(0, header.size()));
  }
  return uri.substr(header.size() + 1);
}

}  // namespace

Media Media::from_bytes(std::string bytes) {
  if (bytes.empty()) fail(ErrorKind::invalid_argument, "the image or sound has no bytes");
  if (bytes.size() > kMaxMediaBytes) {
    fail(ErrorKind::limit_exceeded, "the image or sound has {} bytes; the limit is {} MiB",
         bytes.size(), kMaxMediaBytes >> 20);
  }
  return Media(std::make_shared<const std::string>(std::move(bytes)));
}

Media Media::from_file(const std::filesystem::path& path) {
  std::string bytes = read_file(path, kMaxMediaBytes);
  if (bytes.empty()) fail(ErrorKind::invalid_file, "{} is empty", path.string());
  return from_bytes(std::move(bytes));
}

Media Media::from_data_uri(std::string_view uri) { return from_bytes(from_base64(data_of(uri))); }

std::vector<Attachment> attach_at_markers(std::string& text, std::vector<Media> media) {
  std::string plain;
  std::vector<std::size_t> offsets;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = text.find(kMediaMarker, done)) != std::string::npos;) {
    offsets.push_back(plain.append(text, done, at - done).size());
    done = at + kMediaMarker.size();
  }
  plain.append(text, done);
  if (offsets.empty()) {
    while (offsets.size() < media.size()) offsets.push_back(plain.append(" ").size());
  }
  if (offsets.size() != media.size()) {
    fail(ErrorKind::invalid_argument,
         "the number of {} markers is {}, but the number of images and sounds is {}", kMediaMarker,
         offsets.size(), media.size());
  }
  std::vector<Attachment> attachments;
  attachments.reserve(media.size());
  for (Media& item : media) attachments.push_back({std::move(item), offsets[attachments.size()]});
  text = std::move(plain);
  return attachments;
}

}  // namespace lockstep
