// Checked access to JSON that comes from outside: a request, an options object or a model's file.
//
// A JsonReader is a value together with the path that leads to it, so every failure says where it
// is, what is there and what was expected:
//
//   const JsonReader body = JsonReader::parse(text, "the request");
//   const int count = body["top_n"].get_or(10);
//   body["files"].each([&](const JsonReader& file) { names.push_back(file["name"].text()); });
//   body.warn_of_unread();
//
// may throw `files[2].name is 7; expected a string`.

#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "lockstep/token.h"

namespace lockstep {

/// A null counts as absent, and so does every member of an absent object. A reader remembers which
/// of its keys have been asked for, so pass it by reference and keep it on one thread.
class JsonReader {
 public:
  using Names = std::initializer_list<std::string_view>;

  /// Borrows `value`. `name` stands for it in errors, and its members go by their keys alone.
  JsonReader(const Json& value, std::string name, ErrorKind kind = ErrorKind::invalid_argument);
  /// Owns `value`, together with the readers of its parts.
  JsonReader(Json&& value, std::string name, ErrorKind kind = ErrorKind::invalid_argument);
  static JsonReader parse(std::string_view text, std::string name);
  /// For a file's contents, which it owns or borrows as above. Its errors are invalid_file, and
  /// start with `path`.
  template <class Value>
  static JsonReader of_file(Value&& contents, const std::string& path) {
    JsonReader reader(std::forward<Value>(contents), path, ErrorKind::invalid_file);
    reader.separator_ = ": ";
    return reader;
  }

  /// Whether the value is there.
  explicit operator bool() const { return !value_->is_null(); }
  /// The value, unchecked.
  const Json& json() const { return *value_; }
  const Json* operator->() const { return value_; }
  /// Such as "messages[0].content" or "config.json: rope_scaling.factor".
  const std::string& path() const { return path_; }

  /// A member of an object. It now counts as read.
  JsonReader operator[](std::string_view key) const;
  /// An item of a list.
  JsonReader item(std::size_t index) const;
  /// Visits the items of a list, which must be there.
  void each(const std::function<void(const JsonReader&)>& visit) const;
  /// The results of `read` for the items of a list. An absent list has none.
  template <class Read>
  auto map(const Read& read) const {
    std::vector<std::decay_t<std::invoke_result_t<Read, const JsonReader&>>> results;
    if (*this) each([&](const JsonReader& item) { results.push_back(std::invoke(read, item)); });
    return results;
  }

  // The value must be there, and of this type.
  const Json& object() const;
  const Json& array() const;
  const std::string& text() const;
  bool boolean() const;
  /// A number within the range of a float.
  double number() const;
  template <std::integral T>
  T integer(T least = std::numeric_limits<T>::min(), T most = std::numeric_limits<T>::max()) const {
    const bool fits = value_->is_number_unsigned()
                          ? std::in_range<T>(value_->get<std::uint64_t>())
                          : value_->is_number_integer() && std::in_range<T>(json().get<int64_t>());
    if (!fits || value_->get<T>() < least || value_->get<T>() > most) {
      reject(fmt::format("an integer from {} to {}", least, most));
    }
    return value_->get<T>();
  }
  /// A string that is one of `names`. Any other is an error of `kind`, or else of the reader's.
  const std::string& one_of(Names names, std::optional<ErrorKind> kind = {}) const;
  /// A list of token ids, among which may be the positions of media.
  std::vector<Token> tokens() const;

  /// T is bool, an integer, a float, a std::string or a std::vector of those.
  template <class T>
  T get() const {
    if constexpr (std::same_as<T, bool>) {
      return boolean();
    } else if constexpr (std::integral<T>) {
      return integer<T>();
    } else if constexpr (std::floating_point<T>) {
      return static_cast<T>(number());
    } else if constexpr (std::same_as<T, std::string>) {
      return text();
    } else {
      array();
      return map(&JsonReader::get<typename T::value_type>);
    }
  }
  template <class T>
  std::optional<T> optional() const {
    return *this ? std::optional(get<T>()) : std::nullopt;
  }
  template <class T>
  T get_or(T fallback) const {
    return *this ? get<T>() : std::move(fallback);
  }
  std::string text_or(std::string_view fallback = "") const {
    return *this ? text() : std::string(fallback);
  }
  /// Leaves `target` as it is if the value is absent.
  template <class T>
  void read(T& target) const {
    if (*this) target = get<T>();
  }

  /// Throws "<path> is <value>; expected <expected>", of `kind` or else of the reader's.
  [[noreturn]] void reject(std::string_view expected, std::optional<ErrorKind> kind = {}) const;
  /// Returns what `work` returns, and puts the path before the message of any Error that it throws.
  template <class Work>
  auto locate_errors(const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", path_, error.what());
    }
  }

  // What becomes of an object's other members.

  /// Counts these members as read, for those that change nothing.
  void ignore(Names keys) const;
  /// An unsupported error if one of these asks for something: it is not null, false or empty.
  void refuse(Names keys) const;
  /// A copy of the members that have not been read and are not null.
  Json unread() const;
  void warn_of_unread() const;
  /// An error, which lists the keys that were asked for, if any member has not been read.
  void refuse_unread(std::optional<ErrorKind> kind = {}) const;

 private:
  JsonReader(const JsonReader& parent, const Json& value, std::string path);
  std::vector<std::string> unread_keys() const;

  std::shared_ptr<const Json> owner_;  // null if the value is borrowed
  const Json* value_;
  std::string path_;
  ErrorKind kind_;
  std::string_view separator_;  // between the path and a key; if empty, a key stands alone
  mutable std::vector<std::string> asked_;
};

}  // namespace lockstep
