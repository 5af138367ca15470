#include "cli/chat/transcript.h"

#include <nlohmann/json.hpp>

#include <span>

#include "base/base64.h"
#include "base/json_reader.h"
#include "cli/terminal/input.h"
#include "options/tables.h"
#include "os/file.h"
#include "protocol/history/openai_messages.h"
#include "protocol/result.h"

namespace lockstep::cli {
namespace {

constexpr std::string_view kTranscriptFormat = "lockstep-chat";
constexpr int kTranscriptVersion = 1;

Json saved_message_json(const Message& message) {
  Json json =
      protocol::message_json(Reply{message.content, message.reasoning_content, message.tool_calls});
  json["role"] = message.role;
  if (!message.tool_call_id.empty()) json["tool_call_id"] = message.tool_call_id;
  if (!message.name.empty()) json["name"] = message.name;
  for (const Attachment& item : message.attachments) {
    json["attachments"].push_back(
        {{"offset", item.offset}, {"data", to_base64(item.media.bytes())}});
  }
  return json;
}

Message read_saved_message(const JsonReader& json) {
  const JsonReader attachments = json["attachments"];
  Message message = protocol::read_openai_message(json);
  json.refuse_unread();
  if (!attachments) return message;
  std::size_t least = 0;
  message.attachments = attachments.map([&](const JsonReader& item) {
    least = item["offset"].integer(least, message.content.size());
    return Attachment{protocol::read_media(item["data"]), least};
  });
  return message;
}

// Checks the format and the version, and leaves the rest unread.
JsonReader open_transcript(const std::filesystem::path& path) {
  if (exists(path) && !is_regular_file(path)) {
    fail(ErrorKind::invalid_file, "{} is not a regular file", path.string());
  }
  JsonReader file = JsonReader::of_file(
      parse_json(read_text_file(path, kMaxInputBytes), path.string(), ErrorKind::invalid_file),
      path.string());
  if (!file->is_object() || file["format"].json() != std::string(kTranscriptFormat)) {
    fail(ErrorKind::invalid_file, "{} is not a saved conversation", path.string());
  }
  if (const int version = file["version"].integer(1); version > kTranscriptVersion) {
    fail(ErrorKind::unsupported,
         "{} is in version {} of the format, and this release reads up to {}", path.string(),
         version, kTranscriptVersion);
  }
  return file;
}

void check_may_replace(const std::filesystem::path& path) try {
  if (exists(path) && (!is_regular_file(path) || File(path).size() > 0)) open_transcript(path);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::invalid_file && error.kind() != ErrorKind::limit_exceeded) throw;
  fail(ErrorKind::invalid_argument, "{} exists and is not a saved conversation; give another name",
       path.string());
}

}  // namespace

void save_transcript(const Transcript& transcript, const std::filesystem::path& path) {
  Json json = {
      {"format", kTranscriptFormat}, {"version", kTranscriptVersion}, {"model", transcript.model}};
  if (transcript.system_prompt) json["system_prompt"] = *transcript.system_prompt;
  if (transcript.enable_thinking) json["enable_thinking"] = *transcript.enable_thinking;
  json["parameters"] = options::to_json(transcript.params, options::Fields::set);
  json["messages"] = Json::array();
  for (const Message& message : transcript.messages) {
    json["messages"].push_back(saved_message_json(message));
  }
  const std::string text = dump_json(json, 2) + '\n';
  if (text.size() > kMaxInputBytes) {
    fail(ErrorKind::limit_exceeded, "the conversation takes {} bytes, and /load reads up to {}",
         text.size(), kMaxInputBytes);
  }
  check_may_replace(path);
  AtomicFile file(path, AtomicFile::Access::owner_only);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

Transcript load_transcript(const std::filesystem::path& path) {
  const JsonReader file = open_transcript(path);
  Transcript transcript;
  transcript.model = file["model"].text_or();
  transcript.system_prompt = file["system_prompt"].optional<std::string>();
  transcript.enable_thinking = file["enable_thinking"].optional<bool>();
  if (const JsonReader parameters = file["parameters"]) {
    transcript.params = options::read_params(parameters);
    parameters.refuse_unread();
  }
  file["messages"].each([&](const JsonReader& message) {
    transcript.messages.push_back(read_saved_message(message));
  });
  file.refuse_unread();
  return transcript;
}

}  // namespace lockstep::cli
