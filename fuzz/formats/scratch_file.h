#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

/// The readers take paths, so each input goes through one file that lasts as long as the process.
inline const std::filesystem::path& scratch_file(const std::uint8_t* data, std::size_t size) {
  static const struct Scratch {
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / ("lockstep-fuzz-" + std::to_string(getpid()));
    ~Scratch() { unlink(path.c_str()); }
  } scratch;
  unlink(scratch.path.c_str());  // truncating would make the file system flush it
  std::ofstream(scratch.path, std::ios::binary)
      .write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));
  return scratch.path;
}
