// A conversation with its settings, and the file that `/save` and `/load` keep it in. docs/cli.md
// describes the format.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/chat.h"
#include "lockstep/params.h"

namespace lockstep::cli {

struct Transcript {
  std::string model;  // as it was named
  std::optional<std::string> system_prompt;
  std::optional<bool> enable_thinking;
  Params params;  // those of /set, which go over the flags'
  std::vector<Message> messages;
};

/// The file appears whole or not at all, and only its owner may read it. It replaces only a saved
/// conversation or an empty file.
void save_transcript(const Transcript& transcript, const std::filesystem::path& path);

Transcript load_transcript(const std::filesystem::path& path);

}  // namespace lockstep::cli
