#pragma once

#include <concepts>
#include <initializer_list>
#include <type_traits>
#include <utility>

namespace lockstep {

/// The value that a Setting has until it is set.
template <class T>
struct Default {
  T value;
};
template <class T>
Default(T) -> Default<T>;

/// A value that knows whether anyone chose it, so that settings can be layered. It always has a
/// value: assign and read it like a T, and use `->` for T's members.
template <class T>
class Setting {
 public:
  Setting() = default;
  Setting(Default<T> initial) : value_(std::move(initial.value)) {}

  template <class U>
  requires(std::convertible_to<U, T> && !std::same_as<std::remove_cvref_t<U>, Setting>)
      Setting(U&& value)  // NOLINT(bugprone-forwarding-reference-overload): the clause excludes it
      : value_(std::forward<U>(value)), is_set_(true) {}

  template <class List = T>
  Setting(std::initializer_list<typename List::value_type> items) : value_(items), is_set_(true) {}

  operator const T&() const { return value_; }
  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }
  bool is_set() const { return is_set_; }

  /// The value, to change in place. It now counts as set.
  T& edit() {
    is_set_ = true;
    return value_;
  }

 private:
  T value_{};
  bool is_set_ = false;
};

}  // namespace lockstep
