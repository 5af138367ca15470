#include "protocol/ollama/messages.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/strings.h"
#include "protocol/history/openai_messages.h"
#include "protocol/request.h"

namespace lockstep::protocol {
namespace {

/// Rewrites a message as OpenAI's, so that both routes read it alike. Images go before the text.
Json translate_ollama_message(const JsonReader& given) {
  check_field_count(given);
  Json fields = {{"role", ascii_lower(given["role"].text())}, {"content", ""}};
  forward(given["content"], fields, "content");
  forward(given["thinking"], fields, "reasoning_content");
  forward(given["tool_name"], fields, "name");
  Json parts = given["images"].map([](const JsonReader& image) {
    return Json{{"type", "image_url"}, {"image_url", image.text()}};
  });
  if (!parts.empty()) {
    parts.push_back({{"type", "text"}, {"text", given["content"].text_or()}});
    fields["content"] = std::move(parts);
  }
  fields.update(given.unread());
  return fields;
}

/// Gives each result the id of a call, and each call an id. A result without one answers the first
/// open call of the function that it names. `numbered` counts the ids that have been made up.
void pair_ollama_results(std::span<ToolCall> calls, std::span<Message> results, int& numbered) {
  std::vector<ToolCall*> open;
  for (ToolCall& call : calls) open.push_back(&call);
  const auto take = [&](const auto& fits) -> ToolCall* {
    const auto found = std::find_if(open.begin(), open.end(), fits);
    if (found == open.end()) return nullptr;
    ToolCall* call = *found;
    open.erase(found);
    return call;
  };
  const auto give_id = [&](ToolCall& call) {
    if (call.id.empty()) call.id = fmt::format("call{:05}", numbered++);
  };
  for (Message& result : results) {
    std::string& id = result.tool_call_id;
    if (!id.empty() && take([&](const ToolCall* each) { return each->id == id; })) continue;
    ToolCall* call = take([&](const ToolCall* each) {
      return (id.empty() || each->id.empty()) && (result.name.empty() || each->name == result.name);
    });
    if (call == nullptr) continue;
    if (call->id.empty()) call->id = id;
    give_id(*call);
    id = call->id;
  }
  for (ToolCall* call : open) give_id(*call);
}

}  // namespace

std::vector<Message> read_ollama_messages(const JsonReader& given) {
  // Pairing takes time in proportion to the square of this.
  constexpr std::size_t kMaxCalls = 1024;
  std::vector<Message> messages =
      read_openai_messages({Json(given.map(translate_ollama_message)), given.path()});
  int numbered = 0;
  for (auto caller = messages.begin(); caller != messages.end(); ++caller) {
    if (caller->tool_calls.empty()) continue;
    if (caller->tool_calls.size() > kMaxCalls) {
      fail(ErrorKind::limit_exceeded, "a message has {} tool calls; the limit is {}",
           caller->tool_calls.size(), kMaxCalls);
    }
    const auto end = std::find_if(caller + 1, messages.end(), [](const Message& message) {
      return message.role != "tool" || !message.tool_calls.empty();
    });
    pair_ollama_results(caller->tool_calls, {caller + 1, end}, numbered);
  }
  return messages;
}

}  // namespace lockstep::protocol
