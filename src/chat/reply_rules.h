#pragma once

#include <optional>
#include <string>

#include "lockstep/token.h"

namespace lockstep::chat {

struct ReplyRules {
  std::optional<Token> reasoning_start;
  std::optional<Token> reasoning_end;
  bool starts_in_reasoning = false;
  std::string prefill;
};

}  // namespace lockstep::chat
