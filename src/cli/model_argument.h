// Tells a model's name from a prompt, for the argument of `run` that may be either.

#pragma once

#include <filesystem>
#include <string>

namespace lockstep::cli {

/// Whether `argument` is a model's path, an installed model's name, or a name on the hub. It uses
/// no network. The installed models are those of `models_folder`, or of the cache if that is empty.
///
/// Both mistakes are costly: a prompt must not be taken for a model, and a mistyped model must not
/// be answered as a prompt. So a word that is none of these, but is shaped like a model's name, is
/// an error that says how to give it as a prompt.
bool names_model(const std::string& argument, const std::filesystem::path& models_folder);

}  // namespace lockstep::cli
