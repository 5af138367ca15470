// What each Unix system does in its own way for the code in this folder.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <span>

namespace lockstep {

/// Opens a new file in a folder for writing, without giving it a name. -1 if that cannot be done.
int open_nameless_file(const std::filesystem::path& folder, mode_t mode);

/// Gives such a file a name, which must be free. On a failure it sets errno and returns false.
bool name_nameless_file(int descriptor, const std::filesystem::path& name);

/// Puts a file's bytes on the disk. On a failure it sets errno and returns false.
bool flush_to_disk(int descriptor);

/// Makes a descriptor's reads go around the system's cache. False if the file system cannot.
bool bypass_cache(int descriptor);

/// Both take whole pages of a private mapping.
void prefer_huge_pages(std::span<std::byte> pages);
void return_pages(std::span<std::byte> pages);

}  // namespace lockstep
