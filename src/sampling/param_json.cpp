#include "sampling/param_json.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_fields.h"
#include "base/log.h"
#include "sampling/param_table.h"
#include "sampling/spelling.h"

namespace lockstep::sampling {
namespace {

// Reads a JSON value as each type of parameter; what does not fit is an error that names the row.
class ParamReader {
 public:
  explicit ParamReader(const ParamRow& row) : row_(row) {}

  void read(const Json& json, bool& out) const {
    require(json.is_boolean(), json);
    out = json.get<bool>();
  }

  void read(const Json& json, std::int64_t& out) const {
    if (json.is_number_float()) {
      const auto real = json.get<double>();
      require(real == std::floor(real) && std::fabs(real) < 0x1p63, json);
    } else {
      require(json.is_number_integer(), json);
      require(!json.is_number_unsigned() || json.get<std::uint64_t>() <= INT64_MAX, json);
    }
    out = json.get<std::int64_t>();
  }

  void read(const Json& json, int& out) const {
    const auto wide = as<std::int64_t>(json);
    require(std::in_range<int>(wide), json);
    out = static_cast<int>(wide);
  }

  void read(const Json& json, float& out) const {
    require(json.is_number() && std::isfinite(json.get<float>()), json);
    out = json.get<float>();
  }

  void read(const Json& json, std::string& out) const {
    require(json.is_string() ||
                (row_.form == TextForm::json && (json.is_object() || json.is_boolean())),
            json);
    out = json.is_string() ? json.get<std::string>() : dump_json(json);
  }

  template <class T>
  void read(const Json& json, std::vector<T>& out) const {
    require(json.is_array(), json);
    for (const Json& item : json) read(item, out.emplace_back());
  }

  void read(const Json& json, Strings& out) const {
    if (!json.is_string()) return read<std::string>(json, out);
    const auto text = json.get<std::string>();
    out = row_.form == TextForm::script_lines ? lines(text) : Strings{text};
  }

  void read(const Json& json, Stage& out) const { out = parse_stage(as<std::string>(json)); }

  void read(const Json& json, std::vector<Stage>& out) const {
    if (!json.is_string()) return read<Stage>(json, out);
    out = parse_stages(json.get<std::string>());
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
    if (!json.is_object()) return read<LogitBias>(json, out);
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

  void read(const Json& json, std::optional<TextOrTokens>& out) const { read(json, out.emplace()); }

  void read(const Json& json, DraftMode& out) const {
    out = static_cast<DraftMode>(index_among(kDraftNames, json));
  }

  void read(const Json& json, GrammarType& out) const {
    out = static_cast<GrammarType>(index_among(kGrammarTypeNames, json));
  }

 private:
  void require(bool condition, const Json& json) const {
    if (!condition) reject_value(row_, dump_json(json));
  }

  template <class T>
  T as(const Json& json) const {
    T value{};
    read(json, value);
    return value;
  }

  float bias(const Json& json) const { return json == false ? -INFINITY : as<float>(json); }

  // An id that no vocabulary has is skipped later, like any other out of range.
  static Token token(std::int64_t id) {
    return std::in_range<Token>(id) ? static_cast<Token>(id) : -1;
  }

  std::ptrdiff_t index_among(std::span<const std::string_view> names, const Json& json) const {
    const auto found = std::find(names.begin(), names.end(), ascii_lower(as<std::string>(json)));
    require(found != names.end(), json);
    return found - names.begin();
  }

  const ParamRow& row_;
};

struct ParamWriter {
  template <class T>
  Json operator()(const T& value) const {
    return value;
  }

  // 0.8 rather than 0.800000011920929, unless reading it through a double would round it twice.
  Json operator()(float value) const {
    const double shortest = parse_real(fmt::format("{}", value)).value_or(value);
    return static_cast<float>(shortest) == value ? shortest : value;
  }

  Json operator()(Stage stage) const { return stage_name(stage); }
  Json operator()(DraftMode mode) const { return kDraftNames.at(static_cast<std::size_t>(mode)); }
  Json operator()(GrammarType type) const {
    return kGrammarTypeNames.at(static_cast<std::size_t>(type));
  }

  Json operator()(const LogitBias& entry) const {
    return Json::array({std::visit(*this, entry.target),
                        entry.bias == -INFINITY ? Json(false) : (*this)(entry.bias)});
  }

  Json operator()(const GrammarTrigger& trigger) const {
    Json json = {{"type", static_cast<int>(trigger.type)}, {"value", trigger.value}};
    if (trigger.type == GrammarTrigger::Type::token) json["token"] = trigger.token;
    return json;
  }

  Json operator()(const TextOrTokens& value) const { return std::visit(*this, value); }
  Json operator()(const std::optional<TextOrTokens>& value) const {
    return value ? (*this)(*value) : Json();
  }

  template <class T>
  Json operator()(const std::vector<T>& items) const {
    Json array = Json::array();
    for (const T& item : items) array.push_back((*this)(item));
    return array;
  }
};

// The parameters among a request's fields, each under the best of the names that it was given.
class GivenParams {
 public:
  bool add(std::string_view name, const Json& value) {
    const ParamRow* row = find_param(name);
    if (row == nullptr) return false;
    if (value.is_null()) return true;
    const auto aliases = words(row->aliases);
    const auto rank =
        name == row->name ? -1 : std::find(aliases.begin(), aliases.end(), name) - aliases.begin();
    Given& given = given_[row];
    if (given.value == nullptr || rank < given.rank) given = {&value, rank};
    return true;
  }

  Params read() const {
    Params params;
    for (const auto& [row, given] : given_) read_param(*row, *given.value, params);
    return params;
  }

 private:
  struct Given {
    const Json* value = nullptr;
    std::ptrdiff_t rank = 0;
  };
  std::map<const ParamRow*, Given> given_;
};

// In OpenAI's chat requests, `logprobs` is a switch and `top_logprobs` the number that it turns on.
void add_logprobs_switch(const Json& request, GivenParams& given) {
  static const Json kUsualCount = 20;
  if (const Json* on = optional_field(request, "logprobs"); on != nullptr && *on == true) {
    given.add("logprobs", kUsualCount);
  } else if (optional_field(request, "top_logprobs") != nullptr) {
    fail(ErrorKind::invalid_argument, "top_logprobs is given, but logprobs is not true");
  }
}

}  // namespace

void read_param(const ParamRow& row, const Json& value, Params& params) {
  std::visit([&](auto member) { ParamReader(row).read(value, (params.*member).edit() = {}); },
             row.member);
  check_range(row, params);
}

Json write_param(const ParamRow& row, const Params& params) {
  Json value =
      std::visit([&](auto member) { return ParamWriter()(*(params.*member)); }, row.member);
  if (row.form == TextForm::json && value.get_ref<std::string&>().starts_with('{')) {
    // As an object only where that keeps every byte: parsing may round a long number.
    Json parsed = parse_json(value.get_ref<std::string&>(), row.name);
    if (value == dump_json(parsed)) return parsed;
  }
  return value;
}

std::string value_text(const ParamRow& row, const Params& params) {
  return dump_json(write_param(row, params));
}

Params params_from_json(const Json& request, std::span<const std::string_view> other_fields) {
  if (!request.is_object()) {
    fail(ErrorKind::invalid_argument, "the request is a JSON {}; expected an object",
         request.type_name());
  }
  GivenParams given;
  add_logprobs_switch(request, given);
  Json unknown = Json::array();
  for (const auto& [name, value] : request.get_ref<const Json::object_t&>()) {
    if (std::find(other_fields.begin(), other_fields.end(), name) != other_fields.end()) continue;
    if (name == "logprobs" && value.is_boolean()) continue;
    if (name == "speculative" && value.is_object()) {
      for (const auto& [part, inner] : value.get_ref<const Json::object_t&>()) {
        if (!given.add("speculative." + part, inner)) unknown.push_back("speculative." + part);
      }
    } else if (!given.add(name, value)) {
      unknown.push_back(name);
    }
  }
  if (!unknown.empty()) {
    notify(LogLevel::warning, "ignoring unknown request fields: {:.500}", dump_json(unknown));
  }
  Params params = given.read();
  params.validate();
  return params;
}

Json params_to_json(const Params& params, Fields fields) {
  Json object = Json::object();
  for (const ParamRow& row : param_rows()) {
    const bool is_set =
        std::visit([&](auto member) { return (params.*member).is_set(); }, row.member);
    if (fields == Fields::deciding && !row.decides_tokens) continue;
    if (is_set || fields == Fields::all) object[std::string(row.name)] = write_param(row, params);
  }
  return object;
}

}  // namespace lockstep::sampling

namespace lockstep {

Params Params::from_json(std::string_view json) {
  return sampling::params_from_json(parse_json(json, "the request"));
}

std::string Params::to_json() const {
  return dump_json(sampling::params_to_json(*this, sampling::Fields::set));
}

}  // namespace lockstep
