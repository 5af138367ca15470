// llama-server's two ways for an editor to keep a suggestion short: `n_indent` and
// `t_max_predict_ms`. Both end the answer at a line, and never within its first.

#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace lockstep::engine {

class LineLimits {
 public:
  /// For either, 0 is no limit.
  LineLimits(int least_indent, int most_ms) : least_indent_(least_indent), most_ms_(most_ms) {}

  struct Cut {
    std::size_t kept_bytes;
    bool timed_out;
  };

  /// Takes the next text of an answer, and the time since its first token. Returns where the
  /// answer ends, if that is in this text.
  std::optional<Cut> push(std::string_view text, double elapsed_ms) {
    if (least_indent_ == 0 && most_ms_ <= 0) return std::nullopt;
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (text[at] == '\n') {
        if (most_ms_ > 0 && elapsed_ms > most_ms_) return Cut{at + 1, true};
        indent_ = 0;
      } else if (indent_ && (text[at] == ' ' || text[at] == '\t')) {
        ++*indent_;
      } else if (indent_ && text[at] != '\r') {
        if (*indent_ < least_indent_) return Cut{at, false};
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

}  // namespace lockstep::engine
