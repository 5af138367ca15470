// What the process was told, and where its system keeps things. All text is UTF-8.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

/// Nothing if it is not set.
std::optional<std::string> environment_variable(const char* name);

/// The variable that names the user's own folder, as Python's tools read it.
extern const char* const kHomeVariable;

/// With the user's folder for a first part that is `~`, if that folder is known. Only the shells of
/// Unix systems expand it, and not in a file, in a list or after `=`.
std::string with_home_expanded(const std::string& path);

/// The system's file of trusted certificates. A libcurl that came with Lockstep knows only where
/// the system that built it keeps them. It is empty if there is none, or libcurl asks the system.
std::filesystem::path certificate_bundle();

}  // namespace lockstep
