// Text that may be on its way to a command that was also given a prompt in another way.
//
// A silent pipe is either a slow producer or one that a script left open and will never write to,
// and nothing tells the two apart. So a script's pipe gets a limited time to send its first byte,
// after which it is read to its end however long that takes. Going on without it is a warning, and
// text that comes after that is an error. A pipe that a person typed is waited for without limit.

#pragma once

#include <string>

namespace lockstep::cli {

class PipedText {
 public:
  /// Waits for the text, if standard input is redirected.
  void wait();

  /// The last chance for a pipe that was silent during wait(). Returns whether it has spoken.
  bool take_if_arrived();

  /// Throws if text has come since take_if_arrived() gave up on it.
  void check_none_is_late() const;

  /// As read_input() gives it. Empty if there is none.
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  bool is_silent_ = false;  // The pipe is open, and has sent nothing.
};

}  // namespace lockstep::cli
