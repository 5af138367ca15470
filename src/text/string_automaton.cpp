#include "text/string_automaton.h"

#include <utility>

namespace lockstep::text {

// Growing every string a byte at a time creates states in order of length, so the shorter states
// that a fallback needs are always complete.
StringAutomaton::StringAutomaton(std::span<const std::string_view> strings) : nodes_(1) {
  std::vector<std::pair<std::uint32_t, State>> growing;
  for (std::uint32_t i = 0; i < strings.size(); ++i) {
    if (!strings[i].empty()) growing.emplace_back(i, kStart);
  }
  for (std::size_t length = 1; !growing.empty(); ++length) {
    for (auto& [string, state] : growing) {
      state = extend(state, strings[string][length - 1], string);
      std::uint32_t& match = nodes_[state].match;
      const bool taken = match != kNoString && strings[match].size() == length;
      if (strings[string].size() == length && !taken) match = string;
    }
    std::erase_if(growing, [&](const auto& one) { return strings[one.first].size() == length; });
  }
}

StringAutomaton::State StringAutomaton::extend(State state, char byte, std::uint32_t string) {
  State& edge =
      state == kStart ? first_edges_[static_cast<std::uint8_t>(byte)] : edges_[key(state, byte)];
  if (edge != kStart) return edge;
  const State fallback = state == kStart ? kStart : next(nodes_[state].fallback, byte);
  nodes_.push_back({.length = nodes_[state].length + 1,
                    .begins = string,
                    .match = nodes_[fallback].match,
                    .fallback = fallback});
  return edge = static_cast<State>(nodes_.size() - 1);
}

}  // namespace lockstep::text
