// Turns a fuzzer's input into a GGUF file, or into a folder of settings and weights.
#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

#include "os/temporary_folder.h"

namespace lockstep {

/// An input that is no GGUF file is the settings, a NUL, and the weights. The first call's names
/// last as long as the process.
inline std::filesystem::path scratch_model(std::string_view input, const char* settings_name,
                                           const char* weights_name) {
  static TemporaryFolder folder;
  static const std::filesystem::path gguf = folder.file("input.gguf");
  static const std::filesystem::path settings = folder.file(settings_name);
  static const std::filesystem::path weights = folder.file(weights_name);
  const auto write = [](const std::filesystem::path& path, std::string_view bytes) {
    std::filesystem::remove(path);  // truncating would make the file system flush it
    std::ofstream(path, std::ios::binary) << bytes;
  };
  if (input.starts_with("GGUF")) {
    write(gguf, input);
    return gguf;
  }
  const std::size_t end = input.find('\0');
  write(settings, input.substr(0, end));
  write(weights, input.substr(end + 1));
  return weights.parent_path();
}

}  // namespace lockstep
