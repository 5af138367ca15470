#pragma once

#include <cstdio>
#include <memory>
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

/// Real models' templates, each with a name and cases. Empty where the public test data is absent.
inline std::vector<Json> public_templates() {
  const auto path = shared_data("templates.jsonl.gz");
  if (!path) return {};
  const std::string command = "gzip -dc '" + path->string() + "'";
  // NOLINTNEXTLINE(bugprone-command-processor): the path is the checkout's own
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::string text;
  for (int byte = 0; (byte = std::fgetc(pipe.get())) != EOF;) text += static_cast<char>(byte);
  return parse_lines(text);
}

}  // namespace lockstep::testing
