#include "protocol/transcription_prompt.h"

#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace lockstep::protocol {
namespace {

constexpr std::string_view kLanguageOpening = "language ";
constexpr std::string_view kAsrTag = "<asr_text>";

/// Those that Qwen3-ASR knows, by the names that it writes.
constexpr std::pair<std::string_view, std::string_view> kLanguageNames[] = {
    {"ar", "Arabic"},     {"cs", "Czech"},      {"da", "Danish"},   {"de", "German"},
    {"el", "Greek"},      {"en", "English"},    {"es", "Spanish"},  {"fa", "Persian"},
    {"fi", "Finnish"},    {"fil", "Filipino"},  {"fr", "French"},   {"hi", "Hindi"},
    {"hu", "Hungarian"},  {"id", "Indonesian"}, {"it", "Italian"},  {"ja", "Japanese"},
    {"ko", "Korean"},     {"mk", "Macedonian"}, {"ms", "Malay"},    {"nl", "Dutch"},
    {"pl", "Polish"},     {"pt", "Portuguese"}, {"ro", "Romanian"}, {"ru", "Russian"},
    {"sv", "Swedish"},    {"th", "Thai"},       {"tl", "Filipino"}, {"tr", "Turkish"},
    {"vi", "Vietnamese"}, {"yue", "Cantonese"}, {"zh", "Chinese"}};

/// It is empty for any other code.
std::string_view language_name(std::string_view code) {
  for (const auto& [known, name] : kLanguageNames) {
    if (known == code) return name;
  }
  return {};
}

/// Voxtral has a mode for this, outside its chat.
TranscriptionPrompt voxtral_prompt(const Recording& recording) {
  if (!recording.context.empty()) {
    fail(ErrorKind::unsupported, "prompt is not supported: Voxtral transcribes without one");
  }
  const std::string language = recording.language.empty() ? "" : "lang:" + recording.language;
  return {MediaPrompt{fmt::format("[INST]{}[/INST]{}[TRANSCRIBE]", kMediaMarker, language),
                      {recording.sound}}};
}

TranscriptionPrompt qwen3_asr_prompt(const Recording& recording, ChatOptions options) {
  Conversation chat;
  chat.options = std::move(options);
  chat.messages.push_back({.role = "system", .content = recording.context});
  chat.messages.push_back({.role = "user"});
  chat.messages.back().attachments.push_back({recording.sound, 0});
  if (recording.language.empty()) return {std::move(chat), kAsrTag};
  const std::string_view name = language_name(recording.language);
  if (name.empty()) {
    fail(ErrorKind::unsupported, "language is '{}', which Qwen3-ASR does not know; leave it out",
         recording.language);
  }
  chat.messages.push_back(
      {.role = "assistant", .content = fmt::format("{}{}{}", kLanguageOpening, name, kAsrTag)});
  return {std::move(chat)};
}

TranscriptionPrompt chat_prompt(const Recording& recording, ChatOptions options) {
  Message ask = {.role = "user", .content = "Transcribe this recording word for word."};
  if (!recording.language.empty()) {
    const std::string_view name = language_name(recording.language);
    ask.content += name.empty() ? fmt::format(" Its language has the code {}.", recording.language)
                                : fmt::format(" It is in {}.", name);
  }
  ask.content += " Answer with the transcript alone.\n";
  if (!recording.context.empty()) {
    ask.content += fmt::format("For context and spelling only: {}\n", recording.context);
  }
  ask.attachments.push_back({recording.sound, ask.content.size()});
  Conversation chat;
  chat.options = std::move(options);
  chat.options.enable_thinking = false;
  chat.messages.push_back(std::move(ask));
  return {std::move(chat)};
}

}  // namespace

TranscriptionPrompt transcription_prompt(const Recording& recording, const ModelFacts& facts,
                                         ChatOptions options) {
  if (facts.audio_encoder == "voxtral") return voxtral_prompt(recording);
  if (facts.audio_encoder == "qwen3a") return qwen3_asr_prompt(recording, std::move(options));
  return chat_prompt(recording, std::move(options));
}

std::string_view transcript_in(std::string_view content, std::string_view language_tag,
                               bool is_whole) {
  content = trim(content);
  if (language_tag.empty()) return content;
  const std::string_view start = content.substr(0, kLanguageOpening.size());
  if (!kLanguageOpening.starts_with(start)) return content;
  const std::size_t tag = content.find(language_tag);
  if (tag != std::string_view::npos) return trim(content.substr(tag + language_tag.size()));
  return is_whole ? content : std::string_view();
}

}  // namespace lockstep::protocol
