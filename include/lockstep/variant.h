#pragma once

#include <utility>
#include <variant>

namespace lockstep {

/// A std::variant that can be copied when memory is short. If the copy of a string or a vector
/// throws, libstdc++'s own variant destroys a value that it never made.
template <class... Types>
class Variant : public std::variant<Types...> {
  using Base = std::variant<Types...>;

 public:
  using Base::Base;
  Variant() = default;
  Variant(Base value) : Base(std::move(value)) {}
  Variant(const Variant& other)
      : Base(std::visit([](const auto& value) { return Base(value); },
                        static_cast<const Base&>(other))) {}
  Variant(Variant&&) noexcept = default;
  Variant& operator=(const Variant&) = default;
  Variant& operator=(Variant&&) noexcept = default;
};

}  // namespace lockstep
