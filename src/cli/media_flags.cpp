#include "cli/media_flags.h"

#include <fmt/format.h>

#include "cli/flags.h"

namespace lockstep::cli {

Flags projector_flags(EngineOptions& options) {
  const Flags flags = {
      {"-mm,--mmproj", "MODEL",
       "The model's projector for images or audio: a GGUF file or owner/name[:quant]",
       store(options.mmproj)},
      {"--no-mmproj-offload", "", "Keep the projector on the CPU",
       assign(options.mmproj_offload, false)},
      {"--image-min-tokens", "N",
       "The fewest tokens for an image, if the projector takes any size (default: its own)",
       store_integer(options.image_min_tokens, 0)},
      {"--image-max-tokens", "N", "The most, likewise", store_integer(options.image_max_tokens, 0)},
      {"--media-cache", "MIB", "Memory for encoded images and sounds; 0 is off (default: 256)",
       store_mebibytes(options.media_cache_bytes)},
  };
  return in_group("Media", flags);
}

Flags media_flags(std::vector<Media>& media) {
  const Apply add = [&media](const std::string& path) { media.push_back(Media::from_file(path)); };
  return in_group("Media",
                  {{"--image,--audio", "FILE",
                    fmt::format("An image or a sound for the next {} in the prompt, or else for "
                                "its end; may be repeated",
                                kMediaMarker),
                    add}});
}

void check_projector(const std::vector<Media>& media, const EngineOptions& options) {
  if (!media.empty() && options.mmproj.empty()) {
    throw UsageError("--image and --audio need the model's projector; name it with --mmproj");
  }
}

Message user_message(std::string text, std::vector<Media> media, const EngineOptions& options) {
  Message message = {.role = "user", .content = std::move(text)};
  if (options.mmproj.empty()) return message;
  message.attachments = attach_at_markers(message.content, std::move(media));
  return message;
}

}  // namespace lockstep::cli
