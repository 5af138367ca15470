#include "cli/terminal/piped_text.h"

#include "base/error.h"
#include "base/log.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "os/standard_input.h"

namespace lockstep::cli {
namespace {

constexpr std::chrono::seconds kPipePatience{5};

constexpr std::string_view kPipeAdvice = "give -f - to wait for it, or </dev/null to go without";

}  // namespace

void PipedText::wait() {
  if (!stdin_is_redirected()) return;
  if (!wait_for_stdin(kPipePatience)) {
    is_silent_ = !is_in_typed_pipeline();
    if (is_silent_) return;
    note("Waiting for standard input");
    wait_for_stdin(std::nullopt);
  }
  text_ = read_input("-");
}

bool PipedText::take_if_arrived() {
  if (!is_silent_) return false;
  if (!wait_for_stdin(std::chrono::milliseconds(0))) {
    notify(LogLevel::warning,
           "standard input sent nothing for {} s, so the prompt has no text from it; {}",
           kPipePatience.count(), kPipeAdvice);
    return false;
  }
  is_silent_ = false;
  text_ = read_input("-");
  return true;
}

void PipedText::check_none_is_late() const {
  if (!is_silent_ || !stdin_has_unread_bytes()) return;
  fail(ErrorKind::io, "standard input sent text after the answer had begun without it; {}",
       kPipeAdvice);
}

}  // namespace lockstep::cli
