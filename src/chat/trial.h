// Trying out input that may be refused: a template's probes, and text that a model wrote.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

#include "base/json.h"
#include "lockstep/error.h"

namespace lockstep::chat {

/// What `work` gives, or nothing if it refuses its input. Running out of memory is still an error.
template <class Work>
auto unless_refused(const Work& work) -> std::optional<decltype(work())> {
  try {
    return work();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    return std::nullopt;
  }
}

/// Nothing for text that is no JSON, or is nested too deeply.
inline std::optional<Json> try_parse_json(std::string_view text) {
  return unless_refused([&] { return parse_json(text, "the text"); });
}

}  // namespace lockstep::chat
