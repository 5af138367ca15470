#include "protocol/text_input.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/strings.h"

namespace lockstep::protocol {
namespace {

/// The length of the escape that starts so. A high surrogate is one with the low one after it.
std::size_t escape_length(std::string_view start) {
  if (!start.starts_with("\\u")) return 2;
  const bool is_high_surrogate =
      start.size() >= 4 && ascii_lower(start[2]) == 'd' && contains("89abAB", start.substr(3, 1));
  return is_high_surrogate ? 12 : 6;
}

}  // namespace

std::string text_input_arguments(const std::string& text) { return dump_json({{"input", text}}); }

std::string TextInputDecoder::add(std::string_view piece) {
  std::string text;
  for (const char byte : piece) {
    if (place_ == Place::before_value) {
      if (byte == ':') place_ = Place::before_quote;
    } else if (place_ == Place::before_quote) {
      if (byte == '"') place_ = Place::inside;
    } else if (place_ == Place::after || (byte == '"' && escape_.empty())) {
      place_ = Place::after;
    } else if (byte != '\\' && escape_.empty()) {
      text += byte;
    } else if (escape_ += byte; escape_.size() == escape_length(escape_)) {
      const Json character = Json::parse('"' + escape_ + '"', nullptr, false);
      text += character.is_string() ? character.get<std::string>() : "\uFFFD";
      escape_.clear();
    }
  }
  return text;
}

}  // namespace lockstep::protocol
