#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace lockstep::model {

/// A Hugging Face configuration file, or an object within one. A null counts as absent. A value
/// that is missing, of the wrong type or out of range is an invalid_file error that names its key.
class Config {
 public:
  /// For a multimodal model this is the configuration of its text part.
  explicit Config(const std::filesystem::path& path);

  /// Fills in the keys that the file leaves out, as transformers' configuration class would.
  void set_defaults(std::string_view json_object);

  bool has(std::string_view key) const;
  /// Whether the key is absent or equals the value that this JSON text gives.
  bool is_absent_or(std::string_view key, std::string_view json) const;
  /// Those that are not null.
  std::vector<std::string> keys() const;
  /// The object under `key`; an empty one if it is absent.
  Config child(std::string_view key) const;

  int integer(std::string_view key, int min, int max) const;
  int count(std::string_view key, int max) const { return integer(key, 1, max); }
  double number(std::string_view key) const;
  double number(std::string_view key, double fallback) const;
  bool flag(std::string_view key, bool fallback = false) const;
  std::string text(std::string_view key) const;
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  /// An unsupported error unless the key is absent or has one of these values, given as JSON text
  /// without quotes. With no values, the key must be absent.
  void allow_only(std::string_view key, std::initializer_list<std::string_view> values) const;

  /// For an object whose every key is a setting: an unsupported error for any key but these, unless
  /// its value is an empty object.
  void allow_keys(std::initializer_list<std::string_view> known) const;

  /// Such as "config.json: rope_scaling.", to go before a key in a message.
  const std::string& place() const { return place_; }

  /// Throws "<file>: <key> is <value>; expected <expected>".
  [[noreturn]] void reject(std::string_view key, std::string_view expected,
                           ErrorKind kind = ErrorKind::invalid_file) const;

 private:
  Config(std::string place, Json object);
  const Json& at(std::string_view key) const;

  std::string place_;
  std::shared_ptr<Json> object_;
};

}  // namespace lockstep::model
