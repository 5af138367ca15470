// All that decides how a chat's output is taken apart, as plain data. A saved result holds it, so
// that `verify` can derive the content, the reasoning and the calls again without the request.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/reply/known_formats.h"
#include "chat/reply/parser.h"
#include "jinja/template.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::chat {

struct ReplyLayout {
  std::string format;                      ///< A known format's name, or a JSON description.
  std::optional<ReasoningTags> reasoning;  ///< In place of the format's own.
  std::vector<Tool> tools;                 ///< Those that may be called.
  bool constrains_content = false;         ///< As in ReplyPlan.
  ReasoningFormat reasoning_format = ReasoningFormat::automatic;
  std::uint64_t id_seed = 0;  ///< Decides the ids of the calls.

  bool reads_habits = true;  ///< Not in the results that were saved before formats had habits.

  // The end of the prompt, which is the start of the reply. See ReplyStart.
  std::string opening;
  jinja::MarkedText prefill;
};

ReplySyntax make_syntax(const ReplyLayout& layout, const tokenizer::Tokenizer& tokenizer);

/// Leaves out the tools' descriptions, and their schemas unless the format needs those to tell a
/// string from a number.
Json to_json(const ReplyLayout& layout);
ReplyLayout read_reply_layout(const Json& json);

}  // namespace lockstep::chat
