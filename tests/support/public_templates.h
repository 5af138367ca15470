#pragma once

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "base/json.h"
#include "support/files.h"

namespace lockstep::testing {

inline std::vector<Json> parse_lines(const std::string& text) {
  std::vector<Json> rows;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) rows.push_back(parse_json(line, "a line"));
  return rows;
}

/// The build unpacks it from the public test data.
std::string public_templates_text();

/// Real models' templates, each with a name and cases. Empty where the public test data is absent.
inline std::vector<Json> public_templates() { return parse_lines(public_templates_text()); }

}  // namespace lockstep::testing
