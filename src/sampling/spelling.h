#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/strings.h"
#include "lockstep/params.h"

/// How settings are written in text.
namespace lockstep::sampling {

// In the order of the enumerations.
constexpr std::array<std::string_view, 6> kDraftNames = {"auto",  "off",  "history",
                                                         "model", "self", "mtp"};
constexpr std::array<std::string_view, 3> kGrammarTypeNames = {"user", "output_format",
                                                               "tool_calls"};

/// Every line, empty ones too.
std::vector<std::string> lines(std::string_view text);

/// Replaces \n, \r, \t, \', \", \\ and \xHH. Any other backslash stays.
std::string unescape(std::string_view text);

/// The whole text as a number, whatever the locale. It may start with '+'.
std::optional<double> parse_real(std::string_view text);
std::optional<std::int64_t> parse_integer(std::string_view text);

std::string_view stage_name(Stage stage);

/// Case does not matter, and '_' may be '-' or left out. An unknown name is an error.
Stage parse_stage(std::string_view name);

/// Names separated by ';', ',' or spaces, or else letters.
std::vector<Stage> parse_stages(std::string_view text);

}  // namespace lockstep::sampling
