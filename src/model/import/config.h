// A Hugging Face configuration file, or an object within one.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_reader.h"

namespace lockstep::model {

/// Adds to JsonReader what transformers' configurations need: defaults, and settings that may only
/// have their neutral value. A null counts as absent. A value that is missing, of the wrong type or
/// out of range is an invalid_file error that names its key.
class Config {
 public:
  using Names = JsonReader::Names;

  /// For a multimodal model this is the configuration of its text part, with the model_type and the
  /// vision_config of the whole. The part's own type is then text_model_type.
  explicit Config(const std::filesystem::path& path);

  /// All of the file, with its `vision_config` and the like.
  static Config whole(const std::filesystem::path& path);

  /// Fills in the keys that the file leaves out, as transformers' configuration class would.
  void set_defaults(std::string_view json_object);

  JsonReader operator[](std::string_view key) const { return object_[key]; }
  bool has(std::string_view key) const { return static_cast<bool>(object_[key]); }
  /// Whether the key is absent or equals the value that this JSON text gives.
  bool is_absent_or(std::string_view key, std::string_view json) const;
  /// The keys whose values are not null.
  std::vector<std::string> keys() const;
  /// The object under `key`; an empty one if it is absent.
  Config child(std::string_view key) const;

  int integer(std::string_view key, int min, int max) const {
    return object_[key].integer(min, max);
  }
  int count(std::string_view key, int max) const { return integer(key, 1, max); }
  double number(std::string_view key) const { return object_[key].number(); }
  double number(std::string_view key, double fallback) const {
    return object_[key].get_or(fallback);
  }
  bool flag(std::string_view key, bool fallback = false) const {
    return object_[key].get_or(fallback);
  }
  std::string text(std::string_view key) const { return object_[key].text(); }
  /// A list of integers from 0 up.
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const {
    return object_[key].get<std::vector<std::string>>();
  }

  /// An unsupported error unless the key is absent or has one of these values, given as JSON text
  /// without quotes. With no values, the key must be absent.
  void allow_only(std::string_view key, Names values) const;
  /// For an object whose every key is a setting: an unsupported error for any key but these, unless
  /// its value is an empty object.
  void allow_keys(Names known) const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected,
                           ErrorKind kind = ErrorKind::invalid_file) const {
    object_[key].reject(expected, kind);
  }

 private:
  explicit Config(JsonReader object) : object_(std::move(object)) {}

  JsonReader object_;
};

}  // namespace lockstep::model
