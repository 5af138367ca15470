// One option, apart from the struct that holds it: how it is described, and how a value of each
// type is read, checked and written. options/table.h binds options to the members of a struct.

#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/json_reader.h"
#include "lockstep/chat.h"
#include "lockstep/params.h"
#include "lockstep/pooling.h"

namespace lockstep::options {

using Strings = std::vector<std::string>;

/// Inclusive bounds on a number, or on the length of a list. A number must also be finite.
struct Range {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
};
/// The least value of an option that must be positive.
constexpr double kLeastPositive = std::numeric_limits<float>::min();

/// The most LoRA adapters in one engine.
constexpr double kMaxAdapters = 1024;

/// How an option's text is read.
enum class TextForm {
  plain,
  path,          ///< It may name a file, so it need not be UTF-8.
  escaped,       ///< A flag's value may hold \n and the like.
  prompt,        ///< A file's last newline is dropped.
  json,          ///< The string holds JSON, which a request may give as a value.
  name_or_json,  ///< The same, or else a plain name.
  comma_list,    ///< A flag gives several items, with commas between them.
  script_lines,  ///< One string is a list of lines.
  quoted_lines,  ///< A file has one item on each line, which may be in double quotes.
};

/// What an option changes. Results and batch files record those that decide tokens.
enum class Effect {
  speed,    ///< No token: only the speed, the memory, a limit or who is served.
  request,  ///< Tokens, by way of the pinned request, which shows its effect.
  tokens,   ///< Tokens, directly.
};

/// What only some options have. Lists of names are separated by spaces.
struct Details {
  Range range;
  /// The names of an enumeration's values, in order. For a string, those that its flag takes.
  std::vector<std::string_view> choices;
  std::string_view aliases;     ///< Other names in JSON. The first that is present wins.
  std::string_view flags;       ///< A switch's "--no-" flags turn it off.
  std::string_view file_flags;  ///< These read the value from a file.
  std::string_view value_name;  ///< For the help, if the type's own is too vague.
  std::string_view model_key;   ///< The GGUF key of a default, under "general.sampling.".
  TextForm form = TextForm::plain;
  bool refuses_empty_file = false;
  bool is_shorthand = false;     ///< It only sets another option, so it is never written.
  std::optional<Effect> effect;  ///< If it is not that of its group.
};

struct Option : Details {
  std::string_view name;
  std::string_view help;
  std::string_view group;
};

template <template <class> class Qualified, class... Types>
using PointerToOneOf = std::variant<Qualified<Types>*...>;
/// Every type that an option can have. A std::uint64_t is a size: bytes in JSON, and MiB in a flag.
template <template <class> class Qualified>
using PointerToValue = PointerToOneOf<
    Qualified, bool, int, std::int64_t, std::uint64_t, float, std::string, std::filesystem::path,
    std::chrono::seconds, Strings, std::vector<float>, std::vector<std::uint64_t>,
    std::vector<Token>, std::optional<bool>, std::optional<int>, std::optional<std::int64_t>,
    std::optional<std::uint64_t>, std::optional<std::string>, std::optional<Pooling>,
    std::optional<TextOrTokens>, TextOrTokens, std::vector<Stage>, std::vector<LogitBias>,
    std::vector<GrammarTrigger>, std::vector<LoraAdapter>, std::vector<LoraScale>,
    std::vector<Tool>, DraftMode, GrammarType, ReasoningFormat, ToolChoice, Params, ChatOptions>;
using Value = PointerToValue<std::type_identity_t>;
using ConstValue = PointerToValue<std::add_const_t>;

// A value of the wrong type or out of range is "<name> is <value>; expected <expected_value()>".

void read_value(const Option& option, const Json& json, Value value);
void check_value(const Option& option, ConstValue value);
/// What read_value() reads back exactly.
Json write_value(const Option& option, ConstValue value);
/// Applies one use of a flag, which adds to a list and replaces anything else.
void parse_value(const Option& option, std::string_view text, Value value);
void copy_value(ConstValue from, Value to);
void clear_value(Value value);
/// Such as "an integer from 0 to 2".
std::string expected_value(const Option& option, ConstValue value);

/// 0.8 rather than 0.800000011920929, unless reading it through a double would round it twice.
Json float_json(float value);
std::uint64_t parse_mebibytes(std::string_view text);
std::string_view stage_name(Stage stage);

/// A value that may be a JSON object or its text, as text. Empty if it is absent.
std::string json_text(const JsonReader& value);

}  // namespace lockstep::options
