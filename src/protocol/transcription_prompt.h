// How each kind of model that hears is asked for a transcript, and how it answers.
#pragma once

#include <string>
#include <string_view>

#include "lockstep/info.h"
#include "lockstep/request.h"

namespace lockstep::protocol {

struct Recording {
  Media sound;
  std::string language;  ///< An ISO 639 code in lower case, or empty.
  std::string context;   ///< Words to expect, or what was said before.
};

struct TranscriptionPrompt {
  Prompt prompt;
  /// Unless empty, the model starts by naming the language, and this tag ends that.
  std::string_view language_tag;
};

/// Whatever the model has no place for is an `unsupported` error.
TranscriptionPrompt transcription_prompt(const Recording& recording, const ModelFacts& facts,
                                         ChatOptions options);

/// The transcript in a reply's content so far. It only ever grows, as the content does.
std::string_view transcript_in(std::string_view content, std::string_view language_tag,
                               bool is_whole);

}  // namespace lockstep::protocol
