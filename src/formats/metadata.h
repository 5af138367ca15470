// The keys and typed values of a GGUF file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::formats {

/// The values are GGUF's.
enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

/// The bytes of one number or boolean; 0 for a string or an array.
std::size_t value_bytes(ValueType type);

/// One value, or an array of them, kept as GGUF encodes it: a vocabulary is then one allocation,
/// and what is read is written back unchanged.
struct MetadataValue {
  ValueType type = ValueType::u8;  // of the elements, for an array
  bool is_array = false;
  std::uint64_t count = 1;
  std::string encoded;  // the elements end to end; each string follows its 64-bit length

  bool operator==(const MetadataValue&) const = default;
};

/// The keys and values of a GGUF file, in order.
///
/// T is bool, uint8_t, uint16_t, a 32- or 64-bit integer, float, double, std::string or
/// std::string_view; a view lasts until the Metadata is changed or destroyed. Any stored integer
/// reads as any integer type that holds it, and any number as a float. Everything else, and a
/// missing key, is an invalid_file error that names the key and the source.
class Metadata {
 public:
  using Entry = std::pair<std::string, MetadataValue>;

  Metadata() = default;
  explicit Metadata(std::string source) : source_(std::move(source)) {}

  /// The file that errors name.
  const std::string& source() const { return source_; }
  const std::vector<Entry>& entries() const { return entries_; }

  /// Null if the key is absent.
  const MetadataValue* value(std::string_view key) const;
  bool contains(std::string_view key) const { return value(key) != nullptr; }

  template <class T>
  T get(std::string_view key) const;

  template <class T>
  std::optional<T> find(std::string_view key) const {
    return contains(key) ? std::optional<T>(get<T>(key)) : std::nullopt;
  }

  /// A single value reads as an array of one.
  template <class T>
  std::vector<T> get_array(std::string_view key) const;

  /// T chooses the stored type, which llama.cpp is strict about. A key keeps its place.
  template <class T>
  void set(std::string_view key, const T& single);
  void set(std::string_view key, const char* text) { set(key, std::string_view(text)); }

  template <class T>
  void set_array(std::string_view key, const std::vector<T>& elements);

  void set_value(std::string_view key, MetadataValue value);
  void erase(std::string_view key);

 private:
  std::string source_ = "the model's metadata";
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> index_;
};

}  // namespace lockstep::formats
