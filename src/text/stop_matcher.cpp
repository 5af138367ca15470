#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"
#include "text/string_automaton.h"

namespace lockstep::text {

struct StopMatcher::Automaton {
  std::vector<std::string> stops;
  StringAutomaton states;
};

StopMatcher::StopMatcher(std::span<const std::string> stops) {
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < stops.size(); ++i) {
    // Part of a character would match inside one, and cut the output there.
    if (valid_utf8_length(stops[i]) < stops[i].size()) {
      fail(ErrorKind::invalid_argument, "stop string {} is not UTF-8", i + 1);
    }
    bytes += stops[i].size();
  }
  if (bytes > kMaxStopBytes) {
    fail(ErrorKind::limit_exceeded, "the stop strings hold {} bytes; the limit is {}", bytes,
         kMaxStopBytes);
  }
  if (bytes == 0) return;
  const std::vector<std::string_view> views(stops.begin(), stops.end());
  automaton_ = std::make_shared<Automaton>(
      Automaton{.stops = {stops.begin(), stops.end()}, .states = StringAutomaton(views)});
}

std::string_view StopMatcher::held() const {
  if (state_ == StringAutomaton::kStart) return {};
  const StringAutomaton::Node& node = automaton_->states[state_];
  return std::string_view(automaton_->stops[node.begins]).substr(0, node.length);
}

std::optional<std::size_t> StopMatcher::push(std::string_view text, std::string& out) {
  if (!automaton_) {
    out += text;
    return std::nullopt;
  }
  // Offsets count from the start of the text that was held.
  const std::string_view before = held();
  std::size_t end = before.size();
  std::optional<std::pair<std::size_t, std::size_t>> best;  // Offset, index.
  for (const char byte : text) {
    ++end;
    state_ = automaton_->states.next(state_, byte);
    const std::uint32_t stop = automaton_->states[state_].match;
    if (stop == StringAutomaton::kNoString) continue;
    const std::pair<std::size_t, std::size_t> found(end - automaton_->stops[stop].size(), stop);
    if (!best || found < *best) best = found;
  }
  const std::size_t released = best ? best->first : end - held().size();
  out += before.substr(0, released);
  out += text.substr(0, released - std::min(released, before.size()));
  if (!best) return std::nullopt;
  state_ = StringAutomaton::kStart;
  return best->second;
}

void StopMatcher::finish(std::string& out) {
  out += held();
  state_ = StringAutomaton::kStart;
}

}  // namespace lockstep::text
