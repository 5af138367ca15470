#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace lockstep::server {

/// llama-server's two ways for an editor to keep a suggestion short. Both spare the first line.
class LineLimits {
 public:
  /// For either, 0 is no limit.
  LineLimits(int least_indent, int most_ms) : least_indent_(least_indent), most_ms_(most_ms) {}

  /// Takes the next text of an answer, and the time since its first token. If the answer ends
  /// here, gives how many of these bytes belong to it.
  std::optional<std::size_t> push(std::string_view text, double elapsed_ms) {
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (text[at] == '\n') {
        if (most_ms_ > 0 && elapsed_ms > most_ms_) return at + 1;
        indent_ = 0;
      } else if (indent_ && (text[at] == ' ' || text[at] == '\t')) {
        ++*indent_;
      } else if (indent_ && text[at] != '\r') {
        if (*indent_ < least_indent_) return at;
        indent_.reset();
      }
    }
    return std::nullopt;
  }

 private:
  int least_indent_;
  int most_ms_;
  std::optional<int> indent_;  // while a later line has had only white space
};

}  // namespace lockstep::server
