// The flags of the commands that generate. `run` and `chat` take all of them, and `serve` and
// `batch` those that are not about one answer.

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/models_folder.h"
#include "lockstep/engine.h"

namespace lockstep::cli {

class RequestFlags {
 public:
  Flags flags();
  /// Without those that are about one answer.
  Flags engine_and_request_flags();
  /// Throws a UsageError if the flags contradict one another.
  void check() const;
  /// Throws a UsageError if there are images or sounds, and the model reads text alone.
  void check_media(const Engine& loaded) const;

  /// The file of --session carries the model's state from one run to the next. One that is not
  /// there yet is no error, unless it is only to be read. Without the flag these two do nothing.
  void load_session(Engine& loaded) const;
  /// Saves the prompt and the first choice.
  void save_session(Engine& loaded, const Result& result) const;

  /// With a projector, the markers in `text` place the images and sounds. Without one, they are
  /// text like any other.
  Message user_message(std::string text, std::vector<Media> attached) const;

  EngineOptions engine;  // Request parameters go to its defaults.
  ModelsFolder folder;
  ChatOptions chat;
  std::vector<Media> media;
  std::string last_chat_flag;  // empty if none was given
  bool model_is_named = false;
  bool print_settings = false;
  bool show_timings = true;

 private:
  std::filesystem::path session_;
  bool session_is_read_only_ = false;
};

}  // namespace lockstep::cli
