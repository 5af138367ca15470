// The way out of libjpeg and libpng, whose handlers of errors must not return. An exception cannot
// cross their frames on every system, so a handler jumps, and the exception is thrown from here.
#pragma once

#include <csetjmp>
#include <functional>

#include "media/codecs/input.h"

namespace lockstep::media::codecs {

class Escape {
 public:
  enum class Cause { cut_short, undecodable, excess };

  explicit Escape(const Input& file) : file_(file) {}

  /// A jump skips destructors, so `calls` may hold no object with one while it is in the library.
  /// It returns false for an excess, which the caller words, and throws for the other causes.
  bool run(const std::function<void()>& calls);

  /// For a callback, during run().
  [[noreturn]] void leave(Cause cause, const char* message = "");

 private:
  Input file_;
  std::jmp_buf place_{};
  Cause cause_ = Cause::undecodable;
  char message_[200] = {};
};

}  // namespace lockstep::media::codecs
