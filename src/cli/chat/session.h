// A chat's model and conversation, and the answering of its messages.

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/chat/transcript.h"
#include "cli/request_flags.h"
#include "cli/terminal/line_editor.h"

namespace lockstep::cli {

constexpr std::string_view kOneAnswerAtATime =
    "a chat has one answer at a time; /regen gives another";

/// All that an entry can change but the model. A copy of it undoes an entry that fails.
struct ChatState : Transcript {
  // These wait for the next message.
  std::vector<Media> media;
  std::string file_text;

  int attempt = 0;  // at the last message
};

class ChatSession {
 public:
  /// Loads the model. The results of tool calls come from `editor`.
  ChatSession(const RequestFlags& flags, LineEditor& editor);

  /// Adds a message, after the files that wait for one, and answers it.
  void send(const std::string& text);
  /// Answers the last message again.
  void regenerate();
  /// Takes back the last message and its answer.
  void undo();

  /// Goes on with another model. If that fails, the earlier one is loaded again when it is needed.
  void change_model(std::string name);
  /// Such as "NAME at Q8_0, with a context of 4096 tokens".
  std::string describe_model();
  const ModelFacts& facts() { return engine().info().facts; }

  /// What a request would have: `params` over the flags' and the model's. It throws if they could
  /// not be used.
  Params settle(const Params& params);

  ChatState state;

 private:
  Engine& engine();
  void take_back_answer();
  void answer();
  Reply generate(const ChatOptions& options);

  const RequestFlags& flags_;
  LineEditor& editor_;
  EngineOptions options_;  // of the present model
  std::optional<Engine> engine_;
  // The first model is the one that the flags are about.
  std::filesystem::path first_path_;
  std::string first_quant_;
  bool is_first_model_ = true;
};

}  // namespace lockstep::cli
