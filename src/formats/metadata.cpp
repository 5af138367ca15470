#include "formats/metadata.h"

#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.h"

namespace lockstep::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "model files are read in place");

struct ValueTypeInfo {
  std::string_view name;
  std::size_t bytes;
};

constexpr ValueTypeInfo kValueTypes[] = {
    {"uint8", 1},  {"int8", 1},    {"uint16", 2},  {"int16", 2},  {"uint32", 4},
    {"int32", 4},  {"float32", 4}, {"bool", 1},    {"string", 0}, {"array", 0},
    {"uint64", 8}, {"int64", 8},   {"float64", 8},
};

std::string_view value_type_name(ValueType type) {
  return kValueTypes[static_cast<std::size_t>(type)].name;
}

template <class T>
constexpr ValueType value_type_of() {
  using enum ValueType;
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? f32 : f64;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr ValueType kBySize[][2] = {{u8, i8}, {u16, i16}, {u32, i32}, {u64, i64}};
    return kBySize[std::countr_zero(sizeof(T))][std::is_signed_v<T>];
  } else {
    return string;
  }
}

// Decodes the elements of one value in turn.
class Elements {
 public:
  Elements(const Metadata& metadata, std::string_view key) : source_(metadata.source()), key_(key) {
    value_ = metadata.value(key);
    if (value_ == nullptr) fail(ErrorKind::invalid_file, "{} lacks the key {}", source_, key);
    next_ = value_->encoded.data();
  }

  const MetadataValue& value() const { return *value_; }

  template <class T>
  T next() {
    if constexpr (std::is_same_v<T, bool>) {
      if (value_->type != ValueType::boolean) reject("a bool");
      return take<std::uint8_t>() != 0;
    } else if constexpr (std::is_floating_point_v<T>) {
      if (value_->type == ValueType::f32) return take<float>();
      return static_cast<T>(value_->type == ValueType::f64 ? take<double>() : integer<double>());
    } else if constexpr (std::is_integral_v<T>) {
      return integer<T>();
    } else {
      if (value_->type != ValueType::string) reject("a string");
      const auto length = take<std::uint64_t>();
      return T(std::exchange(next_, next_ + length), length);
    }
  }

  [[noreturn]] void reject(std::string_view expected) const {
    fail(ErrorKind::invalid_file, "{} in {} is {} {}; expected {}", key_, source_,
         value_->is_array ? "an array of" : "of type", value_type_name(value_->type), expected);
  }

 private:
  template <class Stored>
  Stored take() {
    Stored stored{};
    std::memcpy(&stored, std::exchange(next_, next_ + sizeof stored), sizeof stored);
    return stored;
  }

  template <class T>
  T integer() {
    switch (value_->type) {
      case ValueType::u8: return narrow<T, std::uint64_t>(take<std::uint8_t>());
      case ValueType::u16: return narrow<T, std::uint64_t>(take<std::uint16_t>());
      case ValueType::u32: return narrow<T, std::uint64_t>(take<std::uint32_t>());
      case ValueType::u64: return narrow<T, std::uint64_t>(take<std::uint64_t>());
      case ValueType::i8: return narrow<T, std::int64_t>(take<std::int8_t>());
      case ValueType::i16: return narrow<T, std::int64_t>(take<std::int16_t>());
      case ValueType::i32: return narrow<T, std::int64_t>(take<std::int32_t>());
      case ValueType::i64: return narrow<T, std::int64_t>(take<std::int64_t>());
      default: reject(std::is_integral_v<T> ? "an integer" : "a number");
    }
  }

  template <class T, class Wide>
  T narrow(Wide wide) const {
    if constexpr (std::is_integral_v<T>) {
      if (!std::in_range<T>(wide)) {
        fail(ErrorKind::invalid_file, "{} in {} holds {}; expected a value from {} to {}", key_,
             source_, wide, +std::numeric_limits<T>::min(), +std::numeric_limits<T>::max());
      }
    }
    return static_cast<T>(wide);
  }

  std::string_view source_;
  std::string_view key_;
  const MetadataValue* value_;
  const char* next_;
};

template <class T>
void encode_element(const T& element, std::string& out) {
  if constexpr (std::is_arithmetic_v<T>) {
    out.append(reinterpret_cast<const char*>(&element), sizeof element);
  } else {
    encode_element<std::uint64_t>(element.size(), out);
    out += element;
  }
}

}  // namespace

std::size_t value_bytes(ValueType type) {
  return kValueTypes[static_cast<std::size_t>(type)].bytes;
}

const MetadataValue* Metadata::value(std::string_view key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &entries_[found->second].second;
}

template <class T>
T Metadata::get(std::string_view key) const {
  Elements elements(*this, key);
  if (elements.value().is_array) elements.reject("a single value");
  return elements.next<T>();
}

template <class T>
std::vector<T> Metadata::get_array(std::string_view key) const {
  Elements elements(*this, key);
  std::vector<T> result;
  result.reserve(elements.value().count);
  while (result.size() < elements.value().count) result.push_back(elements.next<T>());
  return result;
}

template <class T>
void Metadata::set(std::string_view key, const T& single) {
  MetadataValue stored{.type = value_type_of<T>()};
  encode_element(single, stored.encoded);
  set_value(key, std::move(stored));
}

template <class T>
void Metadata::set_array(std::string_view key, const std::vector<T>& elements) {
  MetadataValue stored{.type = value_type_of<T>(), .is_array = true, .count = elements.size()};
  for (const auto& element : elements) encode_element<T>(element, stored.encoded);
  set_value(key, std::move(stored));
}

void Metadata::set_value(std::string_view key, MetadataValue value) {
  const auto [place, is_new] = index_.emplace(key, entries_.size());
  if (is_new) entries_.emplace_back(place->first, MetadataValue{});
  entries_[place->second].second = std::move(value);
}

void Metadata::erase(std::string_view key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  const std::size_t position = found->second;
  index_.erase(found);
  entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(position));
  for (auto& [name, later] : index_) later -= later > position ? 1 : 0;
}

// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot stand in parentheses
#define LOCKSTEP_METADATA_TYPE(T)                                         \
  template T Metadata::get<T>(std::string_view) const;                    \
  template std::vector<T> Metadata::get_array<T>(std::string_view) const; \
  template void Metadata::set<T>(std::string_view, const T&);             \
  template void Metadata::set_array<T>(std::string_view, const std::vector<T>&);
// NOLINTEND(bugprone-macro-parentheses)
LOCKSTEP_METADATA_TYPE(bool)
LOCKSTEP_METADATA_TYPE(std::uint8_t)
LOCKSTEP_METADATA_TYPE(std::uint16_t)
LOCKSTEP_METADATA_TYPE(std::uint32_t)
LOCKSTEP_METADATA_TYPE(std::int32_t)
LOCKSTEP_METADATA_TYPE(std::uint64_t)
LOCKSTEP_METADATA_TYPE(std::int64_t)
LOCKSTEP_METADATA_TYPE(float)
LOCKSTEP_METADATA_TYPE(double)
LOCKSTEP_METADATA_TYPE(std::string)
LOCKSTEP_METADATA_TYPE(std::string_view)
#undef LOCKSTEP_METADATA_TYPE

}  // namespace lockstep::formats
