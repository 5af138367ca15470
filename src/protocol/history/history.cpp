#include "protocol/history/history.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "api/unreadable.h"
#include "base/log.h"
#include "base/strings.h"

namespace lockstep::protocol {
namespace {

/// A request could otherwise put a line in the log for each of its parts.
constexpr std::size_t kMaxKindsOfWarning = 100;

Json without_encrypted(const Json& value) {
  if (!value.is_structured()) return value;
  if (value.is_array()) {
    Json items = Json::array();
    for (const Json& item : value) items.push_back(without_encrypted(item));
    return items;
  }
  Json::object_t members;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    if (member.is_null() || key.starts_with("encrypted_")) continue;
    members.emplace_back(key, without_encrypted(member));
  }
  return members;
}

bool is_typed_part(const Json& item) { return item.contains("type") && item["type"].is_string(); }

bool is_list_of_parts(const Json& value) {
  return value.is_array() &&
         (std::any_of(value.begin(), value.end(), is_typed_part) ||
          std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string)));
}

bool takes_asides(std::string_view role) { return role == "user" || role == "tool"; }

}  // namespace

Unreadable unreadable(const JsonReader& part, std::string what) {
  const std::string reason = fmt::format("{} is {}, which is not supported", part.path(), what);
  return {std::move(what), Error(ErrorKind::unsupported, reason)};
}

Unreadable unknown_part(const JsonReader& part) {
  return unreadable(part, fmt::format("content of the type '{:.60}'", part["type"].text()));
}

Media read_media(const JsonReader& data) {
  const std::string& text = data.text();
  return data.locate_errors([&] { return Media::from_data_uri(text); });
}

ContentPart media_part(const JsonReader& data, std::string what) {
  data.text();
  try {
    return read_media(data);
  } catch (const Error& error) {
    return Unreadable{std::move(what), error};
  }
}

ContentPart provider_result(const JsonReader& result) {
  if (!result || result->is_string()) return result.text_or();
  std::string text = dump_json(without_encrypted(result.json()));
  if (contains(text, ";base64,")) return unreadable(result, "a result with binary data");
  return text;
}

std::string arguments_text(const JsonReader& arguments) {
  return !arguments || arguments->is_string() ? arguments.text_or() : dump_json(arguments.json());
}

ContentParts read_tool_result(
    const JsonReader& result,
    const std::function<void(const JsonReader& part, ContentParts& parts)>& add_part) {
  if (!is_list_of_parts(result.json())) return {arguments_text(result)};
  ContentParts parts;
  result.each([&](const JsonReader& part) {
    try {
      is_typed_part(part.json()) ? add_part(part, parts)
                                 : void(parts.emplace_back(arguments_text(part)));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument) throw;
      parts.emplace_back(Unreadable{"a malformed part", error});
    }
  });
  return parts;
}

Message& History::add(std::string role, std::span<const ContentPart> parts) {
  Message& message = messages_.emplace_back(Message{.role = std::move(role)});
  if (takes_asides(message.role)) append(message, std::exchange(asides_, {}));
  last_message_error_.reset();
  append(message, parts);
  return message;
}

Message& History::extend_assistant(std::span<const ContentPart> parts) {
  if (messages_.empty() || messages_.back().role != "assistant") return add("assistant", parts);
  append(messages_.back(), parts);
  return messages_.back();
}

void History::warn(const JsonReader& part, std::string_view change) {
  if (changes_.size() < kMaxKindsOfWarning) changes_.emplace(change, part.path());
}

std::vector<Message> History::finish() {
  if (last_message_error_ && api::ends_with_question(messages_)) throw Error(*last_message_error_);
  if (!asides_.empty()) {
    if (messages_.empty() || !takes_asides(messages_.back().role)) add("user");
    append(messages_.back(), std::exchange(asides_, {}));
  }
  for (const auto& [what, reason] : notes_) api::warn_of_note(what, reason);
  for (const auto& [change, place] : changes_) notify(LogLevel::warning, "{}: {}", place, change);
  return std::move(messages_);
}

void History::append(Message& message, std::span<const ContentPart> parts) {
  bool follows_text = !message.content.empty();
  const auto add_text = [&](const std::string& text) {
    if (follows_text) message.content += '\n';
    message.content += text;
    follows_text = !message.content.empty();
  };
  for (const ContentPart& part : parts) {
    if (const auto* text = std::get_if<std::string>(&part)) {
      add_text(*text);
    } else if (const auto* media = std::get_if<Media>(&part)) {
      message.attachments.push_back({*media, message.content.size()});
      follows_text = false;
    } else if (const auto* other = std::get_if<Unreadable>(&part)) {
      add_text(api::note_in_place_of(other->what));
      if (!last_message_error_) last_message_error_ = other->reason;
      if (notes_.size() < kMaxKindsOfWarning) notes_.emplace(other->what, other->reason.what());
    } else if (const auto* redacted = std::get_if<RedactedThinking>(&part)) {
      changes_.emplace("leaving out redacted thinking", redacted->place);
    } else if (message.role == "assistant") {
      if (!message.reasoning_content.empty()) message.reasoning_content += '\n';
      message.reasoning_content += std::get<Thinking>(part).text;
    } else {
      add_text(std::get<Thinking>(part).text);  // Templates show only an assistant's reasoning.
    }
  }
}

}  // namespace lockstep::protocol
