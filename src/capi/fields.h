#pragma once

#include <nlohmann/json.hpp>

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fields.h"
#include "lockstep/params.h"
#include "lockstep/pooling.h"

namespace lockstep::capi {

// Each checks the type and the range of a JSON value. `name` is for errors.

void read_value(const Json& json, std::string_view name, Json& value);
void read_value(const Json& json, std::string_view name, bool& value);
void read_value(const Json& json, std::string_view name, int& value);
void read_value(const Json& json, std::string_view name, std::int64_t& value);
void read_value(const Json& json, std::string_view name, std::uint64_t& value);
void read_value(const Json& json, std::string_view name, float& value);
void read_value(const Json& json, std::string_view name, std::string& value);
void read_value(const Json& json, std::string_view name, std::filesystem::path& value);
void read_value(const Json& json, std::string_view name, std::chrono::seconds& value);
void read_value(const Json& json, std::string_view name, Pooling& value);
void read_value(const Json& json, std::string_view name, Params& value);

template <class T>
void read_value(const Json& json, std::string_view name, std::optional<T>& value) {
  read_value(json, name, value.emplace());
}

template <class T>
void read_value(const Json& json, std::string_view name, std::vector<T>& values) {
  for (const Json& item : as_array(json, name)) {
    read_value(item, "an item of " + std::string(name), values.emplace_back());
  }
}

/// An object of which every field must be known. A null counts as absent.
class Fields {
 public:
  using Reader = std::function<void(Fields&)>;

  /// Refuses whatever `read` has not asked for.
  static void read(const Json& object, std::string_view name, const Reader& read);

  /// Leaves `value` as it is if the field is absent.
  template <class T>
  void operator()(std::string_view name, T& value) {
    known_.push_back(name);
    if (const Json* field = optional_field(object_, name)) read_value(*field, name, value);
  }

  template <class T>
  void needed(std::string_view name, T& value) {
    known_.push_back(name);
    read_value(required_field(object_, name), name, value);
  }

 private:
  explicit Fields(const Json& object) : object_(object) {}

  const Json& object_;
  std::vector<std::string_view> known_;
};

/// Reads an `options` argument, which may be null. A fault in it is LOCKSTEP_INVALID_ARGUMENT.
void read_options(const char* options, const Fields::Reader& read);

/// Reads a `params` argument, which may be null.
Params read_params(const char* params);

}  // namespace lockstep::capi
