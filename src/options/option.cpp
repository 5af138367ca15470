#include "options/option.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "base/log.h"
#include "base/spelling.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "options/tables.h"
#include "options/tools.h"

namespace lockstep::options {
namespace {

template <class T>
concept Enumeration = std::is_enum_v<T> && !std::same_as<T, Stage>;
template <class T>
concept Nested = std::same_as<T, Params> || std::same_as<T, ChatOptions>;

// The names of the sampler's stages.

struct StageSpelling {
  std::string_view name;
  std::string_view letters;
  std::string_view other_names;  // as folded_name() gives them
};

// In the order of Stage.
constexpr std::array<StageSpelling, 12> kStageSpellings = {{
    {"penalties", "e", ""},
    {"dry", "d", ""},
    {"top_n_sigma", "sn", ""},
    {"top_k", "k", ""},
    {"tfs_z", "f", "tfs"},
    {"typ_p", "y", "typicalp typical typ"},
    {"top_p", "p", "nucleus"},
    {"min_p", "m", ""},
    {"xtc", "x", ""},
    {"temperature", "t", "temp"},
    {"adaptive_p", "aw", ""},
    {"infill", "i", ""},
}};

std::string folded_name(std::string_view name) {
  std::string folded = ascii_lower(trim(name));
  std::erase_if(folded, [](char c) { return c == '_' || c == '-'; });
  return folded;
}

template <class Predicate>
std::optional<Stage> find_stage(Predicate matches) {
  const auto found = std::find_if(kStageSpellings.begin(), kStageSpellings.end(), matches);
  if (found == kStageSpellings.end()) return std::nullopt;
  return static_cast<Stage>(found - kStageSpellings.begin());
}

std::optional<Stage> stage_named(std::string_view name) {
  const std::string folded = folded_name(name);
  return find_stage([&](const StageSpelling& stage) {
    const auto others = words(stage.other_names);
    return folded == folded_name(stage.name) || std::count(others.begin(), others.end(), folded);
  });
}

[[noreturn]] void reject_stage(std::string_view text) {
  std::string known;
  for (const StageSpelling& stage : kStageSpellings) {
    known += fmt::format("{}{} ({})", known.empty() ? "" : ", ", stage.name, stage.letters[0]);
  }
  fail(ErrorKind::invalid_argument, "samplers has \"{:.80}\"; expected names or letters from {}",
       text, known);
}

/// Case does not matter, and '_' may be '-' or left out.
Stage parse_stage(std::string_view name) {
  if (const auto stage = stage_named(name)) return *stage;
  reject_stage(name);
}

/// Names separated by ';', ',' or spaces, or else letters.
std::vector<Stage> parse_stages(std::string_view text) {
  std::vector<Stage> stages;
  // "typ" is a name too, but as letters it is a chain that people use.
  const bool one_name = stage_named(text) && text != "typ";
  if (one_name || trim(text).find_first_of(";, ") != std::string_view::npos) {
    for (const std::string_view name : words(text, ";, ")) stages.push_back(parse_stage(name));
    return stages;
  }
  for (const char letter : ascii_lower(trim(text))) {
    const auto stage = find_stage([&](const StageSpelling& spelling) {
      return spelling.letters.find(letter) != std::string_view::npos;
    });
    if (!stage) reject_stage(text);
    stages.push_back(*stage);
  }
  return stages;
}

// What a value of each type must look like, in words.

struct Expectation {
  const Option& option;

  std::string bounds() const {
    const auto [min, max] = option.range;
    if (min == kLeastPositive) return " above 0";
    if (std::isfinite(min) && std::isfinite(max)) return fmt::format(" from {} to {}", min, max);
    if (std::isfinite(min)) return fmt::format(" of at least {}", min);
    return std::isfinite(max) ? fmt::format(" of at most {}", max) : "";
  }
  std::string one_of() const { return fmt::format("one of {}", fmt::join(option.choices, ", ")); }
  std::string list_of(std::string_view items) const {
    const auto [min, max] = option.range;
    if (!std::isfinite(max)) return fmt::format("a list of {}", items);
    if (min <= 0) return fmt::format("a list of up to {} {}", max, items);
    return fmt::format("a list of {} to {} {}", min, max, items);
  }

  std::string operator()(const bool*) const { return "true or false"; }
  std::string operator()(const int*) const {
    return (std::isfinite(option.range.max) ? "an integer" : "a 32-bit integer") + bounds();
  }
  std::string operator()(const std::int64_t*) const { return "a 64-bit integer"; }
  std::string operator()(const std::uint64_t*) const { return "a number of bytes" + bounds(); }
  std::string operator()(const std::chrono::seconds*) const { return "whole seconds" + bounds(); }
  std::string operator()(const float*) const { return "a finite number" + bounds(); }
  std::string operator()(const std::filesystem::path*) const { return "a path"; }
  std::string operator()(const std::string*) const {
    if (option.form == TextForm::name_or_json) return "a name, or a JSON object";
    if (option.form == TextForm::json) return "a JSON object, or its text";
    return option.choices.empty() ? "text" : one_of();
  }
  std::string operator()(const Enumeration auto*) const { return one_of(); }
  std::string operator()(const Nested auto*) const { return "an object"; }
  std::string operator()(const TextOrTokens*) const { return "text, or a list of token ids"; }
  std::string operator()(const Strings*) const { return list_of("strings"); }
  std::string operator()(const std::vector<float>*) const { return list_of("numbers"); }
  std::string operator()(const std::vector<std::uint64_t>*) const {
    return list_of("sizes in bytes");
  }
  std::string operator()(const std::vector<Token>*) const { return list_of("token ids"); }
  std::string operator()(const std::vector<Stage>*) const { return list_of("stages"); }
  std::string operator()(const std::vector<Tool>*) const { return list_of("functions"); }
  std::string operator()(const std::vector<LogitBias>*) const {
    return list_of("[id or text, bias] pairs, or an object of them");
  }
  std::string operator()(const std::vector<GrammarTrigger>*) const {
    return list_of("{type, value, token} objects");
  }
  std::string operator()(const std::vector<LoraAdapter>*) const {
    return list_of("paths or {path, scale} objects");
  }
  std::string operator()(const std::vector<LoraScale>*) const {
    return list_of("{id, scale} objects");
  }
  template <class T>
  std::string operator()(const std::optional<T>*) const {
    return (*this)(static_cast<const T*>(nullptr));
  }
};

[[noreturn]] void reject_value(const Option& option, ConstValue type, std::string_view value) {
  fail(ErrorKind::invalid_argument, "{} is {:.200}; expected {}", option.name, value,
       expected_value(option, type));
}

// From JSON.

/// Some clients send a list of strings as its JSON text.
std::optional<Json> list_in_text(std::string_view text) {
  if (!trim(text).starts_with('[') || !Json::accept(text)) return std::nullopt;
  Json list = parse_json(text, "the list");
  if (!std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string))) return std::nullopt;
  return list;
}

class ValueReader {
 public:
  ValueReader(const Option& option, ConstValue type) : option_(option), type_(type) {}

  void read(const Json& json, bool& out) const {
    require(json.is_boolean(), json);
    out = json.get<bool>();
  }
  /// Some clients write every number as a float, so 7.0 is an integer.
  template <std::integral T>
  void read(const Json& json, T& out) const {
    if (json.is_number_float()) {
      const auto real = json.get<double>();
      require(real == std::floor(real) && std::fabs(real) < 0x1p63, json);
    }
    require(json.is_number_unsigned() ? std::in_range<T>(json.get<std::uint64_t>())
                                      : json.is_number() && std::in_range<T>(json.get<int64_t>()),
            json);
    out = json.get<T>();
  }
  void read(const Json& json, float& out) const {
    require(json.is_number() && std::isfinite(json.get<float>()), json);
    out = json.get<float>();
  }
  void read(const Json& json, std::string& out) const {
    const bool takes_json =
        option_.form == TextForm::json || option_.form == TextForm::name_or_json;
    require(json.is_string() || (takes_json && (json.is_object() || json.is_boolean())), json);
    out = json.is_string() ? json.get<std::string>() : dump_json(json);
  }
  void read(const Json& json, std::filesystem::path& out) const { out = as<std::string>(json); }
  void read(const Json& json, std::chrono::seconds& out) const {
    out = std::chrono::seconds(as<int>(json));
  }
  template <Enumeration T>
  void read(const Json& json, T& out) const {
    const auto found = std::ranges::find(option_.choices, ascii_lower(as<std::string>(json)));
    require(found != option_.choices.end(), json);
    out = static_cast<T>(found - option_.choices.begin());
  }
  template <class T>
  void read(const Json& json, std::optional<T>& out) const {
    read(json, out.emplace());
  }
  template <class T>
  void read(const Json& json, std::vector<T>& out) const {
    read_items(json, out);
  }
  void read(const Json& json, Strings& out) const {
    if (!json.is_string()) return read_items(json, out);
    const auto text = json.get<std::string>();
    if (const std::optional<Json> list = list_in_text(text)) {
      // OpenAI defines a lone `stop` as one stop string, whatever it spells.
      if (option_.name != "stop") return read_items(*list, out);
      notify(LogLevel::warning, "stop is one text that spells a list, and is matched as it is");
    }
    out = option_.form == TextForm::script_lines ? lines(text) : Strings{text};
  }
  void read(const Json& json, Stage& out) const { out = parse_stage(as<std::string>(json)); }
  void read(const Json& json, std::vector<Stage>& out) const {
    if (!json.is_string()) return read_items(json, out);
    const auto text = json.get<std::string>();
    if (const std::optional<Json> list = list_in_text(text)) return read_items(*list, out);
    out = parse_stages(text);
  }
  void read(const Json& json, LogitBias& out) const {
    require(json.is_array() && json.size() == 2, json);
    out.bias = bias(json[1]);
    if (json[0].is_string()) {
      out.target = json[0].get<std::string>();
    } else {
      out.target = token(as<std::int64_t>(json[0]));
    }
  }
  void read(const Json& json, std::vector<LogitBias>& out) const {
    if (!json.is_object()) return read_items(json, out);
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      out.push_back({.target = key, .bias = bias(value)});
      if (const auto id = parse_integer(key)) out.back().target = token(*id);
    }
  }
  void read(const Json& json, GrammarTrigger& out) const {
    require(json.is_object() && json.contains("type"), json);
    const int type = as<int>(json["type"]);
    require(type >= 0 && type <= 3 && json.contains(type == 0 ? "token" : "value"), json);
    out.type = static_cast<GrammarTrigger::Type>(type);
    if (json.contains("value")) read(json["value"], out.value);
    if (type == 0) read(json["token"], out.token);
  }
  void read(const Json& json, LoraAdapter& out) const {
    if (!json.is_object()) return read(json, out.path);
    const JsonReader fields(json, std::string(option_.name));
    out = {fields["path"].text(), fields["scale"].get_or(1.0F)};
    fields.refuse_unread();
  }
  void read(const Json& json, std::vector<LoraAdapter>& out) const {
    json.is_array() ? read_items(json, out) : read(json, out.emplace_back());
  }
  /// Other members pass, since clients send back what GET /lora-adapters has listed.
  void read(const Json& json, LoraScale& out) const {
    require(json.contains("id") && json.contains("scale"), json);
    out = {as<int>(json["id"]), as<float>(json["scale"])};
  }
  void read(const Json& json, TextOrTokens& out) const {
    if (json.is_array()) return read(json, out.emplace<std::vector<Token>>());
    // OpenAI wraps a prediction as {"content": text} or {"content": [{"text": text}, ...]}.
    const Json& content = json.contains("content") ? json["content"] : json;
    auto& text = out.emplace<std::string>();
    if (!content.is_array()) return read(content, text);
    for (const Json& part : content) {
      require(part.contains("text"), part);
      text += as<std::string>(part["text"]);
    }
  }
  void read(const Json& json, std::vector<Tool>& out) const {
    out = read_tools(JsonReader(json, std::string(option_.name)));
  }
  void read(const Json& json, Params& out) const {
    const JsonReader fields(json, std::string(option_.name));
    out = read_params(fields);
    fields.warn_of_unread();
  }
  void read(const Json& json, ChatOptions& out) const {
    const JsonReader fields(json, std::string(option_.name));
    table<ChatOptions>().read(fields, out);
    fields.refuse_unread();
  }

 private:
  void require(bool condition, const Json& json) const {
    if (!condition) reject_value(option_, type_, dump_json(json));
  }
  template <class T>
  T as(const Json& json) const {
    T value{};
    read(json, value);
    return value;
  }
  template <class T>
  void read_items(const Json& json, std::vector<T>& out) const {
    require(json.is_array(), json);
    for (const Json& item : json) read(item, out.emplace_back());
  }
  float bias(const Json& json) const { return json == false ? -INFINITY : as<float>(json); }
  /// An id that no vocabulary has becomes -1, which the sampler skips like any other unknown id.
  static Token token(std::int64_t id) {
    return std::in_range<Token>(id) ? static_cast<Token>(id) : -1;
  }

  const Option& option_;
  ConstValue type_;
};

// To JSON.

struct ValueWriter {
  const Option& option;

  Json operator()(std::integral auto value) const { return value; }
  Json operator()(float value) const { return float_json(value); }
  Json operator()(const std::string& text) const {
    const bool holds_json = option.form == TextForm::json || option.form == TextForm::name_or_json;
    if (!holds_json || !text.starts_with('{') || !Json::accept(text)) return text;
    // It is written as an object only if that keeps every byte, since parsing may round a number.
    Json parsed = parse_json(text, option.name);
    return dump_json(parsed) == text ? parsed : Json(text);
  }
  Json operator()(const std::filesystem::path& path) const { return path.string(); }
  Json operator()(std::chrono::seconds time) const { return time.count(); }
  Json operator()(Enumeration auto value) const {
    return option.choices.at(static_cast<std::size_t>(value));
  }
  Json operator()(const Nested auto& options) const { return to_json(options, Fields::set); }
  Json operator()(Stage stage) const { return stage_name(stage); }
  Json operator()(const LogitBias& entry) const {
    return Json::array({std::visit(*this, entry.target),
                        entry.bias == -INFINITY ? Json(false) : (*this)(entry.bias)});
  }

  Json operator()(const GrammarTrigger& trigger) const {
    Json json = {{"type", static_cast<int>(trigger.type)}, {"value", trigger.value}};
    if (trigger.type == GrammarTrigger::Type::token) json["token"] = trigger.token;
    return json;
  }

  Json operator()(const LoraAdapter& adapter) const {
    return {{"path", adapter.path}, {"scale", (*this)(adapter.scale)}};
  }
  Json operator()(const LoraScale& entry) const {
    return {{"id", entry.id}, {"scale", (*this)(entry.scale)}};
  }

  Json operator()(const TextOrTokens& value) const { return std::visit(*this, value); }
  Json operator()(const Tool& tool) const { return tool_json(tool); }
  template <class T>
  Json operator()(const std::optional<T>& value) const {
    return value ? (*this)(*value) : Json();
  }
  template <class T>
  Json operator()(const std::vector<T>& items) const {
    Json array = Json::array();
    for (const T& item : items) array.push_back((*this)(item));
    return array;
  }
};

// Ranges.

struct RangeCheck {
  const Option& option;
  ConstValue type;

  bool within(double value) const { return value >= option.range.min && value <= option.range.max; }

  template <class T>
  void operator()(const T& value) const {
    if constexpr (std::is_arithmetic_v<T>) {
      const auto number = static_cast<double>(value);
      if (!std::isfinite(number) || !within(number))
        reject_value(option, type, fmt::to_string(value));
    } else if constexpr (Nested<T>) {
      check_ranges(value);
    }
  }
  void operator()(std::chrono::seconds time) const { (*this)(time.count()); }
  /// JSON cannot hold other bytes, so a request with them could not be replayed.
  void operator()(const std::string& text) const {
    const std::size_t valid = option.form == TextForm::path ? text.size() : valid_utf8_length(text);
    if (valid == text.size()) return;
    fail(ErrorKind::invalid_argument, "{} is not UTF-8 at byte {}", option.name, valid);
  }
  void operator()(const LogitBias& entry) const {
    if (!(entry.bias < INFINITY)) {
      fail(ErrorKind::invalid_argument, "{} has a bias of {}; expected a finite number or -inf",
           option.name, entry.bias);
    }
    if (const auto* text = std::get_if<std::string>(&entry.target)) (*this)(*text);
  }
  void operator()(const LoraAdapter& adapter) const { check_scale(adapter.scale); }
  void operator()(const LoraScale& entry) const { check_scale(entry.scale); }
  void check_scale(float scale) const {
    if (std::isfinite(scale)) return;
    fail(ErrorKind::invalid_argument, "{} has a scale of {}; expected a finite number", option.name,
         scale);
  }
  void operator()(const TextOrTokens& value) const { std::visit(*this, value); }
  template <class T>
  void operator()(const std::optional<T>& value) const {
    if (value) (*this)(*value);
  }
  template <class T>
  void operator()(const std::vector<T>& items) const {
    if (!within(items.size()))
      reject_value(option, type, fmt::format("a list of {}", items.size()));
    for (const T& item : items) (*this)(item);
  }
};

// From a flag's text.

/// ID+BIAS, ID-BIAS or TEXT=BIAS.
LogitBias parse_logit_bias(const Option& option, std::string_view text) {
  if (const std::size_t equals = text.rfind('='); equals != std::string_view::npos) {
    if (const auto bias = parse_real(text.substr(equals + 1))) {
      return {unescape(text.substr(0, equals)), static_cast<float>(*bias)};
    }
  } else if (const std::size_t sign = text.find_first_of("+-"); sign != std::string_view::npos) {
    const auto id = parse_integer(text.substr(0, sign));
    const auto bias = parse_real(text.substr(sign));
    if (id && bias && std::in_range<Token>(*id)) {
      return {static_cast<Token>(*id), static_cast<float>(*bias)};
    }
  }
  fail(ErrorKind::invalid_argument, "{} is \"{:.200}\"; expected ID+BIAS, ID-BIAS or TEXT=BIAS",
       option.name, text);
}

/// PATH or PATH:SCALE. What follows a colon stays in the path unless it is a number, since a name
/// on the hub may end in a type, such as `:F16`.
LoraAdapter parse_adapter(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const auto scale = colon != std::string::npos ? parse_real(text.substr(colon + 1)) : std::nullopt;
  return scale ? LoraAdapter{text.substr(0, colon), static_cast<float>(*scale)} : LoraAdapter{text};
}

void add_strings(const Option& option, std::string_view text, Strings& list) {
  const Strings more = option.form == TextForm::script_lines ? lines(text)
                       : option.form == TextForm::comma_list ? split_list(text)
                       : option.form == TextForm::escaped    ? Strings{unescape(text)}
                                                             : Strings{std::string(text)};
  list.insert(list.end(), more.begin(), more.end());
}

template <class T, class... Types>
concept OneOf = ((std::same_as<T, Types> || std::same_as<T, std::optional<Types>>) || ...);

/// Text that is not of the option's type stays a string, which read_value() then refuses.
template <class T>
Json text_to_json(const Option& option, std::string_view text) {
  if constexpr (OneOf<T, bool>) {
    const std::string word = ascii_lower(trim(text));
    if (word == "true" || word == "on" || word == "1") return true;
    if (word == "false" || word == "off" || word == "0") return false;
  } else if constexpr (OneOf<T, std::uint64_t>) {
    return parse_mebibytes(text);
  } else if constexpr (OneOf<T, int, std::int64_t, float, std::chrono::seconds>) {
    if (const auto integer = parse_integer(trim(text))) return *integer;
    if (const auto real = parse_real(trim(text)); real && std::isfinite(*real)) return *real;
  } else if constexpr (OneOf<T, std::vector<GrammarTrigger>, std::vector<LoraScale>>) {
    return parse_json(text, option.name);
  } else if constexpr (OneOf<T, std::string>) {
    if (!option.choices.empty()) return parse_choice(text, option.choices);
    // An empty file must not mean "no schema".
    if (option.form == TextForm::json) parse_json(text, option.name);
  }
  return text;
}

}  // namespace

void read_value(const Option& option, const Json& json, Value value) {
  const auto read = [&]<class T>(T* target) {
    T fresh{};
    ValueReader(option, static_cast<const T*>(target)).read(json, fresh);
    *target = std::move(fresh);
  };
  std::visit(read, value);
}

void check_value(const Option& option, ConstValue value) {
  std::visit([&](const auto* held) { RangeCheck{option, value}(*held); }, value);
}

Json write_value(const Option& option, ConstValue value) {
  return std::visit([&](const auto* held) { return ValueWriter{option}(*held); }, value);
}

void parse_value(const Option& option, std::string_view text, Value value) {
  const auto parse = [&]<class T>(T* target) {
    if constexpr (std::same_as<T, Strings>) {
      add_strings(option, text, *target);
    } else if constexpr (std::same_as<T, std::vector<LogitBias>>) {
      target->push_back(parse_logit_bias(option, text));
    } else if constexpr (std::same_as<T, std::vector<Token>>) {
      for (const std::string& id : split_list(text)) {
        ValueReader(option, static_cast<const T*>(target))
            .read(text_to_json<Token>(option, id), target->emplace_back());
      }
    } else if constexpr (std::same_as<T, std::vector<LoraAdapter>>) {
      for (const std::string& item : split_list(text)) target->push_back(parse_adapter(item));
    } else {
      read_value(option, text_to_json<T>(option, text), value);
    }
  };
  std::visit(parse, value);
}

void copy_value(ConstValue from, Value to) {
  std::visit([&]<class T>(T* target) { *target = *std::get<const T*>(from); }, to);
}

void clear_value(Value value) {
  std::visit([]<class T>(T* target) { *target = T(); }, value);
}

std::string expected_value(const Option& option, ConstValue value) {
  return std::visit(Expectation{option}, value);
}

Json float_json(float value) {
  const double shortest = parse_real(fmt::format("{}", value)).value_or(value);
  return static_cast<float>(shortest) == value ? shortest : value;
}

std::uint64_t parse_mebibytes(std::string_view text) {
  return parse_integer(text, 0, std::int64_t{1} << 40) * kMiB;
}

std::string_view stage_name(Stage stage) {
  return kStageSpellings.at(static_cast<std::size_t>(stage)).name;
}

std::string json_text(const JsonReader& value) {
  return !value || value->is_string() ? value.text_or() : dump_json(value.object());
}

}  // namespace lockstep::options
