// The passes over a conversation, which run in the order in which they stand here.

#include "chat/prompt/turns.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>

#include "base/strings.h"
#include "chat/reply/format.h"

namespace lockstep::chat {
namespace {

// Turns that are put in where a template demands one. Some templates refuse an empty turn.
constexpr std::string_view kNoWords = "...";
constexpr std::string_view kAcknowledgement = "OK.";

Message result_from_user(const Message& result) {
  return {.role = "user",
          .content = fmt::format("<tool_response>\n{}\n</tool_response>", result.content)};
}

/// System text for which the template has no place goes in front of the user's next words.
std::vector<Message> fold_instructions(std::span<const Message> messages, const Dialect& dialect) {
  std::vector<Message> turns;
  std::string waiting;
  const auto flush = [&] {
    if (waiting.empty()) return;
    turns.push_back({"user", std::string(trim_end(std::exchange(waiting, {})))});
  };
  const bool takes_later = dialect.has_later_system_role && !dialect.alternates;
  for (Message message : messages) {
    if (message.role == "developer" && !dialect.has_developer_role) message.role = "system";
    const bool has_place = dialect.has_system_role && (turns.empty() || takes_later);
    if (is_instruction(message.role) && !has_place) {
      waiting += message.content + "\n\n";
      continue;
    }
    if (message.role == "user") message.content.insert(0, std::exchange(waiting, {}));
    flush();
    turns.push_back(std::move(message));
  }
  flush();
  return turns;
}

/// Makes the user speak first, and then in turn with the assistant. Calls and their results stand
/// within the assistant's turn, which must end with words before the user speaks again.
class Alternation {
 public:
  void add(Message message) {
    if (message.role == "tool") return add_result(std::move(message));
    if (message.role == "user") return add_user(std::move(message));
    if (message.role == "assistant") return add_assistant(std::move(message));
    turns_.push_back(std::move(message));
  }

  std::vector<Message> finish() {
    if (!has_user_) add_user({"user", std::string(kNoWords)});
    for (Message& turn : turns_) {
      const bool is_mute = turn.tool_calls.empty() && trim(turn.content).empty();
      if (turn.role == "assistant" && is_mute) turn.content = kNoWords;
    }
    return std::move(turns_);
  }

 private:
  bool follows(std::string_view role) const {
    return !turns_.empty() && turns_.back().role == role;
  }
  bool follows_calls() const {
    return follows("tool") || (follows("assistant") && !turns_.back().tool_calls.empty());
  }

  void add_user(Message message) {
    has_user_ = true;
    if (follows("user")) return join_turns(turns_.back(), message);
    if (follows_calls()) turns_.push_back({"assistant", std::string(kAcknowledgement)});
    turns_.push_back(std::move(message));
  }

  void add_assistant(Message message) {
    if (!has_user_) add_user({"user", std::string(kNoWords)});
    for (ToolCall& call : message.tool_calls) {
      if (call.id.empty()) call.id = make_call_id(++made_ids_);
    }
    if (follows("assistant")) return join_turns(turns_.back(), message);
    caller_ = turns_.size();
    turns_.push_back(std::move(message));
  }

  void add_result(Message message) {
    if (!follows_calls()) return add_user(result_from_user(message));
    const std::vector<ToolCall>& calls = turns_[caller_].tool_calls;
    const std::size_t position = std::min(turns_.size() - caller_, calls.size()) - 1;
    if (message.tool_call_id.empty()) message.tool_call_id = calls[position].id;
    turns_.push_back(std::move(message));
  }

  std::vector<Message> turns_;
  bool has_user_ = false;
  std::size_t caller_ = 0;  // The assistant's latest turn.
  std::size_t made_ids_ = 0;
};

/// Gives each call a turn of its own, which its result follows.
std::vector<Message> with_single_calls(std::vector<Message> messages) {
  std::vector<Message> turns;
  for (auto next = messages.begin(); next != messages.end();) {
    Message turn = std::move(*next++);
    if (turn.tool_calls.size() < 2) {
      turns.push_back(std::move(turn));
      continue;
    }
    const std::vector<ToolCall> calls = std::exchange(turn.tool_calls, {});
    std::unordered_map<std::string_view, std::size_t> positions;
    for (std::size_t i = 0; i < calls.size(); ++i) positions.emplace(calls[i].id, i);
    std::vector<std::vector<Message>> results(calls.size());
    for (std::size_t i = 0; next != messages.end() && next->role == "tool"; ++next, ++i) {
      // Results without ids, or with one id for all, come in the order of the calls.
      const auto found = positions.find(next->tool_call_id);
      const bool is_known = found != positions.end() && positions.size() == calls.size();
      results[is_known ? found->second : std::min(i, calls.size() - 1)].push_back(std::move(*next));
    }
    for (std::size_t i = 0; i < calls.size(); ++i) {
      turn.tool_calls = {calls[i]};
      turns.push_back(std::exchange(turn, {.role = "assistant"}));
      std::ranges::move(results[i], std::back_inserter(turns));
    }
  }
  return turns;
}

}  // namespace

std::vector<Message> arrange_turns(std::span<const Message> messages, const Dialect& dialect) {
  std::vector<Message> turns = fold_instructions(messages, dialect);
  if (dialect.alternates) {
    Alternation alternation;
    for (Message& turn : turns) alternation.add(std::move(turn));
    turns = alternation.finish();
  }
  if (dialect.single_calls) turns = with_single_calls(std::move(turns));
  return turns;
}

std::vector<Message> with_results_from_user(std::vector<Message> messages) {
  std::vector<Message> turns;
  bool after_result = false;
  for (Message& message : messages) {
    const bool is_result = message.role == "tool";
    if (is_result) message = result_from_user(message);
    if (std::exchange(after_result, is_result) && message.role == "user") {
      join_turns(turns.back(), message);
    } else {
      turns.push_back(std::move(message));
    }
  }
  return turns;
}

void add_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

void join_turns(Message& turn, const Message& next) {
  add_paragraph(turn.reasoning_content, next.reasoning_content);
  add_paragraph(turn.content, next.content);
  turn.tool_calls.insert(turn.tool_calls.end(), next.tool_calls.begin(), next.tool_calls.end());
}

}  // namespace lockstep::chat
