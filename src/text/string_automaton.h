// An Aho-Corasick automaton, which finds any of many strings in one linear pass.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lockstep::text {

/// Its state is the longest suffix of the bytes read that begins one of the strings.
class StringAutomaton {
 public:
  using State = std::uint32_t;
  static constexpr State kStart = 0;
  static constexpr std::uint32_t kNoString = UINT32_MAX;

  struct Node {
    std::uint32_t length = 0;         ///< Of the prefix that this state stands for.
    std::uint32_t begins = 0;         ///< A string with that prefix.
    std::uint32_t match = kNoString;  ///< The longest string that ends here; the first of equals.
    State fallback = kStart;          ///< The longest proper suffix that is a state.
  };

  /// Empty strings never match.
  explicit StringAutomaton(std::span<const std::string_view> strings = {});

  State next(State state, char byte) const {
    for (; state != kStart; state = nodes_[state].fallback) {
      if (const auto edge = edges_.find(key(state, byte)); edge != edges_.end()) {
        return edge->second;
      }
    }
    return first_edges_[static_cast<std::uint8_t>(byte)];
  }

  const Node& operator[](State state) const { return nodes_[state]; }

 private:
  static std::uint64_t key(State state, char byte) {
    return std::uint64_t{state} << 8 | static_cast<std::uint8_t>(byte);
  }

  State extend(State state, char byte, std::uint32_t string);

  std::vector<Node> nodes_;
  std::array<State, 256> first_edges_{};  // Most text never leaves the start state.
  std::unordered_map<std::uint64_t, State> edges_;
};

}  // namespace lockstep::text
