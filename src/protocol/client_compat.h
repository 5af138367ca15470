// What is here only for the sake of particular clients. None of it is part of Lockstep's design.

#pragma once

#include <string>

#include "base/json_reader.h"

namespace lockstep::protocol {

/// These fields are about another server's billing, routing or slots, and change no answer.
inline void ignore_hints_for_other_servers(const JsonReader& body) {
  body.ignore({"model", "user", "metadata", "store", "service_tier", "safety_identifier",
               "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "id_slot",
               "n_cache_reuse", "reasoning_control", "backend_sampling", "t_max_prompt_ms"});
}

/// Claude Code starts its system text with a line for Anthropic's billing. A stamp in it changes
/// with every request, and would keep all that follows out of the prefix cache.
inline std::string without_billing_stamp(std::string system) {
  if (!system.starts_with("x-anthropic-billing-header:")) return system;
  const std::size_t begin = system.find(" cch=");
  const std::size_t end = system.find_first_of(";\n", begin);
  if (end < system.find('\n')) system.erase(begin, end + 1 - begin);
  return system;
}

}  // namespace lockstep::protocol
