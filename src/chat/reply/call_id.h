#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::chat {

// Nine letters and digits are the one form of id that every template accepts.
constexpr std::size_t kCallIdLength = 9;
constexpr std::string_view kCallIdAlphabet =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

inline std::string make_call_id(std::uint64_t hash) {
  std::string id;
  for (; id.size() < kCallIdLength; hash /= kCallIdAlphabet.size()) {
    id += kCallIdAlphabet[hash % kCallIdAlphabet.size()];
  }
  return id;
}

inline bool is_short_call_id(std::string_view id) {
  return id.size() == kCallIdLength &&
         id.find_first_not_of(kCallIdAlphabet) == std::string_view::npos;
}

}  // namespace lockstep::chat
