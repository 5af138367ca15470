// A prefill is laid out by the template itself where that is possible, since the model has learnt
// that layout. Otherwise it is appended to the generation prompt with the format's tags.

#include "chat/prompt/reply_start.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "chat/prompt/placeholders.h"
#include "chat/prompt/turns.h"
#include "chat/trial.h"

namespace lockstep::chat {
namespace {

using jinja::Origin;

/// An unfinished message, with its thinking apart from its content.
struct Prefill {
  std::string_view reasoning;
  std::string_view content;
  bool ends_in_reasoning = false;

  bool thinks() const { return ends_in_reasoning || !reasoning.empty(); }
};

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kWhitespace), text.size()));
}

bool is_in_thinking(const ReplyStart& start, const ReplyFormat& format) {
  return format.reasoning && start.opening == format.reasoning->start;
}

bool has_closed_thinking(const MarkedText& prompt, const ReplyFormat& format) {
  const std::string& end = format.reasoning.value().end;
  // In gpt-oss one tag ends every kind of block, the user's turn too.
  const auto ends_content = [&](const std::string& tag) { return end.starts_with(tag); };
  return std::ranges::none_of(format.content_ends, ends_content) && ends_with_tag(prompt, end);
}

/// A client that keeps thinking in the content sends it back there, with its tags.
Prefill split_prefill(const Message& message, const ReplyFormat& format, const ReplyStart& start) {
  if (!message.reasoning_content.empty()) {
    return {message.reasoning_content, message.content, message.content.empty()};
  }
  if (!format.reasoning) return {.content = message.content};
  const std::string_view start_tag = trim(format.reasoning->start);
  std::string_view text = without_leading_space(message.content);
  const bool opens = text.starts_with(start_tag);
  if (opens) text = without_leading_space(text.substr(start_tag.size()));
  const std::size_t end = text.find(format.reasoning->end);
  if (end != std::string_view::npos && (opens || is_in_thinking(start, format))) {
    return {trim_end(text.substr(0, end)),
            without_leading_space(text.substr(end + format.reasoning->end.size()))};
  }
  if (opens && !start.is_past_thinking) return {.reasoning = text, .ends_in_reasoning = true};
  return {.content = message.content};
}

/// The prefill as the model would have written it. `in_thinking` says that a block is open already.
MarkedText write_prefill(const Prefill& prefill, const ReplyFormat& format, bool in_thinking) {
  MarkedText text;
  if (prefill.thinks() || in_thinking) {
    const auto& [start, end] = format.reasoning.value();
    if (!in_thinking) text.append(start, Origin::trusted);
    text.append(prefill.reasoning, Origin::caller);
    if (prefill.ends_in_reasoning) return text;
    text.append(end, Origin::trusted);
  }
  if (!prefill.content.empty() && !format.content_starts.empty()) {
    text.append(format.content_starts.front(), Origin::trusted);
  }
  text.append(prefill.content, Origin::caller);
  return text;
}

/// The template's rendering of the prefill as a finished turn, cut where the prefill stops. Nothing
/// if the template would leave part of it out, or would change the turns before it.
std::optional<MarkedText> render_prefill(const MarkedText& prompt, const Prefill& prefill,
                                         const RenderWithTurn& render) {
  constexpr std::size_t kThought = 0, kAnswer = 1;
  Placeholders placeholders;
  const Message turn = {
      .role = "assistant",
      .content = placeholders.text_for(kAnswer),
      .reasoning_content = prefill.thinks() ? placeholders.text_for(kThought) : ""};
  const MarkedText whole = render(turn);
  const std::size_t history =
      prompt.caller_ranges().empty() ? 0 : prompt.caller_ranges().back().end;
  const std::vector<Placeholders::Found> found = placeholders.find_in(whole.str());
  if (whole.str().compare(0, history, prompt.str(), 0, history) != 0 ||
      found.size() != (prefill.thinks() ? 2 : 1) || found.back().index != kAnswer) {
    return std::nullopt;
  }
  MarkedText text = whole.slice(0, found.front().begin);
  if (!prefill.thinks()) return text;
  text.append(prefill.reasoning, Origin::caller);
  if (!prefill.ends_in_reasoning) text.append(whole, found.front().end, found.back().begin);
  return text;
}

}  // namespace

std::optional<Message> take_prefill(std::span<const Message>& messages,
                                    const ChatOptions& options) {
  const auto is_words = [](const Message& message) {
    return message.role == "assistant" && message.tool_calls.empty();
  };
  if (!is_words(messages.back()) || !options.prefill_assistant || !options.add_generation_prompt) {
    return std::nullopt;
  }
  if (!messages.back().attachments.empty()) {
    fail(ErrorKind::invalid_argument,
         "the assistant's last message cannot be continued, since it has attachments");
  }
  std::size_t first = messages.size() - 1;
  while (first > 0 && is_words(messages[first - 1]) && messages[first - 1].attachments.empty()) {
    --first;
  }
  Message prefill = {.role = "assistant"};
  for (const Message& part : messages.subspan(first)) join_turns(prefill, part);
  messages = messages.first(first);
  return prefill;
}

bool ends_with_tag(const MarkedText& prompt, std::string_view tag) {
  const std::string_view text = trim_end(prompt.str());
  return text.ends_with(tag) &&
         prompt.origin(text.size() - tag.size(), text.size()) == Origin::trusted;
}

ReplyStart start_reply(MarkedText& prompt, const ReplyFormat& format, bool skip_thinking) {
  const bool has_lead = !format.lead.empty() && ends_with_tag(prompt, format.lead);
  ReplyStart start = {.opening = has_lead ? format.lead : ""};
  if (!format.reasoning || !format.reasoning->start.starts_with(start.opening) ||
      has_closed_thinking(prompt, format)) {
    start.is_past_thinking = true;
    return start;
  }
  const auto& [start_tag, end_tag] = *format.reasoning;
  if (ends_with_tag(prompt, start_tag)) start.opening = start_tag;
  if (!skip_thinking) return start;
  prompt.append(start_tag.substr(start.opening.size()) + end_tag, Origin::trusted);
  return {.is_past_thinking = true};
}

ReplyStart continue_reply(MarkedText& prompt, const ReplyFormat& format, ReplyStart start,
                          const Message& message, const RenderWithTurn& render) {
  Prefill prefill = split_prefill(message, format, start);
  const auto leave_out_thinking = [&] {
    notify(LogLevel::warning, "the thinking in the assistant's last message is left out, since {}",
           format.reasoning ? "thinking is off" : "the model does not think");
    prefill = {.content = prefill.content};
  };
  const bool cannot_think =
      !format.reasoning || (start.is_past_thinking && prefill.ends_in_reasoning);
  if (prefill.thinks() && cannot_think) leave_out_thinking();
  if (!prefill.thinks() && message.content.empty()) return start;

  const auto rendered = unless_refused([&] { return render_prefill(prompt, prefill, render); });
  if (rendered && *rendered) {
    prompt = **rendered;
    // Nemotron 2's template opens a block even for a turn without thinking.
    if (!prefill.thinks() && format.reasoning && ends_with_tag(prompt, format.reasoning->start)) {
      prompt.append(format.reasoning->end, Origin::trusted);
    }
    prompt.append(prefill.content, Origin::caller);
    return {.prefill = write_prefill(prefill, format, false),
            .is_past_thinking = start.is_past_thinking && !prefill.thinks()};
  }

  if (prefill.thinks() && start.is_past_thinking) leave_out_thinking();
  const bool in_thinking = is_in_thinking(start, format);
  start.prefill = write_prefill(prefill, format, in_thinking);
  if (!in_thinking && start.prefill.str().starts_with(start.opening)) {
    start.prefill = start.prefill.slice(start.opening.size(), start.prefill.size());
  }
  prompt.append(start.prefill);
  return start;
}

}  // namespace lockstep::chat
