// Reads the JSON files of a model's folder.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <string>

#include "base/json.h"
#include "os/file.h"

namespace lockstep {

constexpr std::size_t kMaxJsonFileBytes = std::size_t{256} << 20;

/// Python writes an infinite number as the bare word `Infinity`, which JSON lacks. This respells it
/// as newer releases of transformers do, as `{"__float__": "Infinity"}`.
std::string respell_infinities(std::string text);

/// Bad syntax is an `invalid_file` error that names the file.
inline Json read_json_file(const std::filesystem::path& path) {
  return parse_json(respell_infinities(read_text_file(path, kMaxJsonFileBytes)), path.string(),
                    ErrorKind::invalid_file);
}

}  // namespace lockstep
