#include "cli/request_flags.h"

#include <algorithm>

#include "api/unreadable.h"
#include "cli/flags.h"

namespace lockstep::cli {

Flags RequestFlags::flags() {
  const Flags own = {
      {"--print-settings", "", "Show the sampler's settings and order on stderr",
       assign(print_settings, true)},
      {"--no-show-timings", "", "Show no statistics after an answer", assign(show_timings, false)},
      {"--image,--audio", "FILE",
       fmt::format("An image or a sound for the next {} in the prompt, or else for the start of a "
                   "message; may be repeated",
                   kMediaMarker),
       [this](const std::string& path) { media.push_back(Media::from_file(path)); }},
      {"--session,--prompt-cache", "FILE",
       "Start from the state in this file, if it exists, and save the state to it after an answer",
       store(session_)},
      {"--session-read-only,--prompt-cache-ro", "", "Leave that file as it is",
       assign(session_is_read_only_, true)},
      folder.flag(),
  };
  return own + engine_and_request_flags();
}

Flags RequestFlags::engine_and_request_flags() {
  const Flags all = model_flags(engine) + flags_for(engine, {"Requests"}) + flags_for(chat) +
                    flags_for(engine.defaults) +
                    flags_for(engine, {"Speculation", "Prefix cache", "Media"});
  return watched(all, [this](const Flag& flag, const std::string&) {
    model_is_named |= flag.option == "model";
    if (flag.group == "Chat" || flag.option == "chat_template")
      last_chat_flag = flag.names.substr(flag.names.rfind(',') + 1);
  });
}

void RequestFlags::check() const {
  if (session_is_read_only_ && session_.empty())
    throw UsageError("--session-read-only needs --session");
  if (!session_.empty() && (engine.cache_bytes == 0U || !engine.defaults.cache_prompt)) {
    throw UsageError("--session needs the prefix cache, which is turned off");
  }
  if (!media.empty() && engine.mmproj.empty() && !engine.mmproj_auto) {
    throw UsageError("--image and --audio need the projector, which --no-mmproj leaves out");
  }
  try {
    engine.defaults.validate();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

void RequestFlags::check_media(const Engine& loaded) const {
  const ModelFacts& facts = loaded.info().facts;
  if (media.empty() || !facts.projector.empty()) return;
  throw UsageError("--image and --audio need the model's projector, and " +
                   api::why_no_projector(facts));
}

void RequestFlags::load_session(Engine& loaded) const {
  if (session_is_read_only_ || std::filesystem::exists(session_)) loaded.load_session(session_);
}

void RequestFlags::save_session(Engine& loaded, const Result& result) const {
  if (session_.empty() || session_is_read_only_) return;
  std::vector<Token> tokens = result.prompt;
  const std::vector<Token>& answer = result.choices.front().tokens;
  tokens.insert(tokens.end(), answer.begin(), answer.end());
  // After a context shift, the answer has outgrown the context.
  tokens.resize(std::min<std::size_t>(tokens.size(), result.context_length));
  loaded.save_session(session_, tokens);
}

Message RequestFlags::user_message(std::string text, std::vector<Media> attached) const {
  Message message = {.role = "user", .content = std::move(text)};
  if (message.content.find(kMediaMarker) == std::string::npos) {
    // Models are trained with the item before the question.
    for (Media& item : attached) message.attachments.push_back({std::move(item), 0});
  } else if (!attached.empty() || !engine.mmproj.empty()) {
    message.attachments = attach_at_markers(message.content, std::move(attached));
  }
  return message;
}

}  // namespace lockstep::cli
