#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "lockstep/chat.h"
#include "lockstep/options.h"

namespace lockstep::cli {

/// --mmproj and its settings.
Flags projector_flags(EngineOptions& options);

/// --image and --audio, which add to `media` in the order given.
Flags media_flags(std::vector<Media>& media);

/// Throws a UsageError if there is media and nothing to read it with.
void check_projector(const std::vector<Media>& media, const EngineOptions& options);

/// With a projector, the markers in `text` place the media. Without, they are text like any other.
Message user_message(std::string text, std::vector<Media> media, const EngineOptions& options);

}  // namespace lockstep::cli
