#pragma once

#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/params.h"

/// The table of request parameters itself. Other layers use param_table.h.
namespace lockstep::sampling {

using Strings = std::vector<std::string>;

template <class... Types>
using MemberOfParams = std::variant<Setting<Types> Params::*...>;

using ParamMember =
    MemberOfParams<bool, int, std::int64_t, float, std::string, Strings, std::vector<Stage>,
                   std::vector<LogitBias>, std::vector<GrammarTrigger>, TextOrTokens,
                   std::optional<TextOrTokens>, DraftMode, GrammarType>;

/// Inclusive bounds on a number, or on the length of a list. A number must also be finite.
struct Range {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
};

/// The least value of a parameter that must be positive.
constexpr double kLeastPositive = std::numeric_limits<float>::min();

/// How a parameter's text is read.
enum class TextForm {
  plain,
  escaped,       ///< A flag's value may hold \n and the like.
  prompt,        ///< In a file, the last newline is dropped.
  json,          ///< A request gives it as a JSON value.
  script_lines,  ///< One string is a list of lines.
  quoted_lines,  ///< A file has one item on each line, which may be in double quotes.
};

struct ParamRow {
  std::string_view name;
  ParamMember member;
  std::string_view help;
  Range range;
  std::string_view aliases;     ///< Separated by spaces; the first one present wins.
  std::string_view flags;       ///< Separated by spaces; a switch's "--no-" flags turn it off.
  std::string_view file_flags;  ///< These read the value from a file.
  std::string_view model_key;   ///< Under "general.sampling.".
  TextForm form = TextForm::plain;
  bool decides_tokens = true;  ///< False if it changes only the speed.
  std::string_view group;
};

std::span<const ParamRow> param_rows();

/// By name or alias; null if there is none.
const ParamRow* find_param(std::string_view name);

/// Such as "an integer from 0 to 2".
std::string expected_value(const ParamRow& row);

/// Throws "<name> is <value>; expected ...".
[[noreturn]] void reject_value(const ParamRow& row, std::string_view value);

/// Throws if this row's value is outside its range.
void check_range(const ParamRow& row, const Params& params);

/// The row's value as JSON text.
std::string value_text(const ParamRow& row, const Params& params);

}  // namespace lockstep::sampling
