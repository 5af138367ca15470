#pragma once

#include <nlohmann/json.hpp>

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json_fields.h"

namespace lockstep::server {

/// Adding a field takes time in proportion to those that are there.
inline constexpr std::size_t kMaxFields = 1024;

/// A value takes 16 bytes or more, and as few as two in the text.
inline constexpr std::size_t kMaxValues = std::size_t{1} << 22;

/// A request's JSON object. A route takes out the fields that it knows, so that what is left is
/// either a parameter or unknown. A null counts as absent.
class Body {
 public:
  using Names = std::initializer_list<std::string_view>;

  Body() = default;
  /// `name` is for errors.
  Body(Json object, std::string_view name);
  static Body parse(std::string_view text);

  /// Null if the field is absent.
  Json take(std::string_view name);
  Json take_required(std::string_view name);
  /// An absent field gives an empty one.
  Body take_object(std::string_view name);
  std::optional<bool> take_flag(std::string_view name);
  std::optional<std::string> take_text(std::string_view name);
  std::optional<int> take_integer(std::string_view name, int least,
                                  int most = std::numeric_limits<int>::max());

  /// For fields that change nothing here, such as hints to a provider's billing or routing.
  void skip(Names names);
  /// For fields that cannot be honoured. One that is false or empty asks for nothing, and may stay.
  void refuse(Names names);
  /// Logs the fields that are left.
  void warn_of_rest() const;

  /// A null value changes nothing.
  void set(const std::string& name, Json value);
  const Json& json() const { return object_; }

 private:
  Json object_ = Json::object();
};

/// A field of a nested object, or an empty text.
std::string text_in(const Json& object, std::string_view name);

/// Calls `read` for each item of a list, and names the one that is wrong.
template <class Read>
void for_each_item(const Json& list, std::string_view name, const Read& read) {
  std::size_t index = 0;
  for (const Json& item : as_array(list, name)) {
    try {
      read(item);
    } catch (const Error& error) {
      fail(error.kind(), "{}[{}]: {}", name, index, error.what());
    }
    ++index;
  }
}

}  // namespace lockstep::server
