#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/chat.h"
#include "lockstep/infill.h"
#include "lockstep/media.h"
#include "lockstep/params.h"
#include "lockstep/token.h"

namespace lockstep {

/// Messages for the model's chat template.
struct Conversation {
  std::vector<Message> messages;
  ChatOptions options;
};

/// Texts and tokens, one after another. Each text is tokenized by itself, and only a text that
/// comes first gets a BOS token.
struct MixedPrompt {
  std::vector<TextOrTokens> parts;
};

/// Plain text is continued as it is: its control tokens are parsed, and it gets a BOS token if the
/// model asks for one. Tokens get nothing.
using Prompt =
    std::variant<std::string, std::vector<Token>, Conversation, Infill, MediaPrompt, MixedPrompt>;

struct Request {
  Prompt prompt;
  Params params;

  /// Reads the body of a /completion request (`prompt`), a chat request (`messages`) or an /infill
  /// request (`input_prefix`, `input_suffix`). A chat's fields override `chat_defaults`.
  /// It accepts and refuses what those routes do, but holds only one prompt.
  static Request from_json(std::string_view json, const ChatOptions& chat_defaults = {});
};

/// A request with nothing left to defaults, chance or the clock. On the same model it always gives
/// the same tokens.
struct PinnedRequest {
  std::vector<Token> prompt;  ///< Before any trimming.
  Params params;              ///< With the seed and the context size.
  /// Stop strings do not apply to reasoning that a chat takes out of the output.
  bool reasoning_is_parsed = false;
  std::optional<std::int64_t> template_time;  ///< What a chat template's clock read.
  std::vector<Media> media;                   ///< The items whose positions the prompt holds.
  /// For a chat, how its output is taken apart into content, reasoning and calls, as JSON.
  std::string reply_layout;
};

/// All that decides the tokens besides the request.
struct ModelSettings {
  std::string model;
  std::string quant;  ///< As ModelFacts::quant.
  std::string cache_type_k;
  std::string cache_type_v;
  std::string runner;
  std::string release;  ///< Of Lockstep.
  std::string mmproj;   ///< This and the next two are as in EngineOptions.
  int image_min_tokens = 0;
  int image_max_tokens = 0;
  /// Of the weights as they run, the architecture's settings and the vocabulary. It does not depend
  /// on the model's name or place, and a folder has the digest of the file converted from it.
  std::string digest;
  std::string template_digest;  ///< Of the chat templates in use.
  /// Any other load options that decide tokens and are not at their defaults, as a JSON object.
  std::string other_options;
  /// All of an engine's, in the order of their ids. A record has those that its request applied.
  std::vector<LoadedAdapter> adapters;
};

/// The version of the `replay` object in a /completion result.
inline constexpr int kRecordFormat = 2;

/// A request and what it generated, as a /completion result tells them.
struct Record {
  struct Ending {
    std::optional<std::string> text;  ///< As Completion::text.
    bool cancelled = false;           ///< The tokens are only the start of the answer.
  };

  int format = kRecordFormat;  ///< That the result was written in.
  ModelSettings settings;
  PinnedRequest request;
  std::vector<std::vector<Token>> tokens;  ///< For each choice.

  // What a reader of the result would trust. Engine::verify() holds it to the tokens.
  std::optional<std::string> prompt_text;
  std::vector<Ending> endings;  ///< For each choice, or empty.
  std::string result;           ///< The whole result as JSON, or empty.

  /// Reads what Generation::to_json() wrote with `return_tokens` set.
  static Record from_json(std::string_view json);
};

}  // namespace lockstep
