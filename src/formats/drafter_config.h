// Tells from a folder's config.json that it holds a trained drafter, and of which kind. The hub
// chooses a folder's files by this, and the model layer its importer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::formats {

// The general.architecture of each kind that Lockstep runs.
inline constexpr std::string_view kEagle3Architecture = "eagle3";
inline constexpr std::string_view kDFlashArchitecture = "dflash";
inline constexpr std::string_view kGemma4AssistantArchitecture = "gemma4-assistant";

/// The model_type of Muse Glimmer's assistant, which is a DFlash network.
inline constexpr std::string_view kGlimmerAssistantType = "muse_glimmer_assistant";

/// Some of these are not declared, and only their tensors tell them from a model of one layer.
inline constexpr std::string_view kEarlyEagleDescription = "an EAGLE-1 or EAGLE-2 drafter";

/// It has one member or the other.
struct DeclaredDrafter {
  std::string_view architecture;  // one of the three above
  std::string other;              // a kind that is not run, such as "a Medusa drafter"
};

/// Nothing if the file is a model's. Bad syntax is an `invalid_file` error. Every model's folder
/// comes here, so a value of the wrong type is passed over, and left for its importer to refuse.
std::optional<DeclaredDrafter> read_declared_drafter(const std::filesystem::path& config_file);

}  // namespace lockstep::formats
