// The pre-tokenizers that GGUF files refer to by name.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/normalizer.h"
#include "tokenizer/pre_tokenizer.h"

namespace lockstep::tokenizer {

/// What a value of GGUF's tokenizer.ggml.pre stands for.
struct NamedPreTokenizer {
  /// How the vocabulary spells text.
  enum class Spelling {
    byte_level,
    space_signs,   ///< A space is ▁, and byte tokens spell what is missing.
    signed_words,  ///< The same, but each ▁ starts a word, and a text gets one in front.
    plain,
  };

  std::vector<std::string_view> names;  ///< The first is the one to write.
  std::vector<std::string> patterns;    ///< Each isolates its matches, in turn.
  bool ignore_merges = false;
  bool nfc = false;       ///< The model's own tokenizer composes characters first.
  bool adds_bos = false;  ///< Unless the file says.
  bool adds_separator = false;
  Spelling spelling = Spelling::byte_level;
  std::vector<Normalizer> normalizers;

  std::vector<PreTokenizer> steps() const;
};

std::span<const NamedPreTokenizer> named_pre_tokenizers();

/// An unknown name is an `unsupported` error.
const NamedPreTokenizer& find_pre_tokenizer(std::string_view name);

struct NearestPreTokenizer {
  const NamedPreTokenizer* entry = nullptr;
  bool exact = false;
};

/// The byte-level entry that splits a set of probe texts most like `steps`. One pre-tokenizer has
/// many spellings in tokenizer.json, so its behaviour identifies it better than its patterns.
NearestPreTokenizer nearest_pre_tokenizer(std::span<const PreTokenizer> steps, bool ignore_merges,
                                          bool nfc);

}  // namespace lockstep::tokenizer
