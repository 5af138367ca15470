// The entries of a folder: their names, links, times and owners.
//
// Use these in place of their kin in std::filesystem. On Windows, libstdc++ knows nothing of links,
// junctions and access lists, keeps times in whole seconds, and misreads a network drive's path.
// A failure is an Error that names the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "base/error.h"

namespace lockstep {

/// Whether the system takes this as the name of one entry in a folder, just as it is written.
/// Windows would find a drive, a stream or a device in some names, and drops a final dot or space.
bool is_entry_name(std::string_view name);

/// Whether it is a symbolic link or a junction. What it leads to need not exist.
bool is_link(const std::filesystem::path& path);
/// The real_entry() that a link names, which may be another link.
std::filesystem::path link_target(const std::filesystem::path& link);
/// Makes a symbolic link to a file. False if the file system has none, or the user may make none.
bool try_make_link(const std::filesystem::path& target, const std::filesystem::path& link);

/// The one absolute spelling of what a path leads to. Its last parts need not exist.
std::filesystem::path real_path(const std::filesystem::path& path);
/// The same, except that a link at the end of the path is not followed.
std::filesystem::path real_entry(const std::filesystem::path& path);
/// False if either path leads nowhere.
bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other);

/// Removes a file, an empty folder or a link, and never what a link leads to. It may be absent.
void remove_entry(const std::filesystem::path& path);

struct FileFacts {
  std::filesystem::file_time_type written;  // as finely as the file system keeps it
  std::uint64_t bytes = 0;                  // 0 unless it is a regular file
  bool is_regular = false;
};

/// Of what the path leads to. Nothing if that is absent or out of reach.
std::optional<FileFacts> find_facts(const std::filesystem::path& path);
/// The bytes of a regular file, or an `io` Error. Use it in place of std::filesystem::file_size(),
/// which on Windows can give 0 for a link's file.
inline std::uint64_t find_size(const std::filesystem::path& path) {
  const FileFacts facts = find_facts(path).value_or(FileFacts{});
  if (!facts.is_regular) fail(ErrorKind::io, "cannot learn the size of {}", path.string());
  return facts.bytes;
}
/// Sets the time of a file's last writing, unless the file is absent or may only be read.
void try_set_written(const std::filesystem::path& path, std::filesystem::file_time_type time);

/// Makes a folder that only the user can enter, and any that are missing above it. A folder that is
/// there already stays as it is.
void create_private_folder(const std::filesystem::path& folder);

}  // namespace lockstep
