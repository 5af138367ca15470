// Reads the JSON files of a model's folder.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

#include "base/json.h"
#include "os/file.h"

namespace lockstep {

constexpr std::size_t kMaxJsonFileBytes = std::size_t{256} << 20;

/// Bad syntax is an `invalid_file` error that names the file.
inline Json read_json_file(const std::filesystem::path& path) {
  return parse_json(read_text_file(path, kMaxJsonFileBytes), path.string(),
                    ErrorKind::invalid_file);
}

}  // namespace lockstep
