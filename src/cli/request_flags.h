#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/session_file.h"
#include "lockstep/chat.h"
#include "lockstep/options.h"

namespace lockstep::cli {

/// The flags that `run` and `chat` share, and their values.
class RequestFlags {
 public:
  Flags flags();
  /// Without those that are about one answer.
  Flags engine_and_request_flags();

  /// Throws a UsageError if the flags contradict one another.
  void check() const;

  /// The system message that was given, or else the default model's if no model was named.
  std::vector<Message> opening_messages() const;
  bool model_is_named() const { return model_is_named_; }

  EngineOptions engine;  // request parameters go to its defaults
  ChatOptions chat;
  SessionFile session;
  std::optional<std::string> system_prompt;
  std::string last_chat_flag;  // empty if none was given
  bool print_settings = false;
  bool show_timings = true;

 private:
  Flags engine_flags();
  Flags chat_flags();
  Flags parameter_flags();

  bool model_is_named_ = false;
};

}  // namespace lockstep::cli
