#include "media/codecs/escape.h"

namespace lockstep::media::codecs {

bool Escape::run(const std::function<void()>& calls) {
  if (setjmp(place_) == 0) {
    calls();
    return true;
  }
  if (cause_ == Cause::cut_short) file_.cut_short();
  if (cause_ == Cause::undecodable) file_.undecodable(message_);
  return false;
}

void Escape::leave(Cause cause, const char* message) {
  cause_ = cause;
  message_[std::string_view(message).copy(message_, sizeof message_ - 1)] = '\0';
  std::longjmp(place_, 1);
}

}  // namespace lockstep::media::codecs
