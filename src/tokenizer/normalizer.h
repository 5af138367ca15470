// The steps that rewrite a text before it is split into words.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/pattern.h"
#include "text/unicode.h"

namespace lockstep::tokenizer {

class CharacterMap;

/// One step that rewrites text before it is split.
struct Normalizer {
  enum class Type {
    normal_form,
    lowercase,
    replace,   ///< Each match of `pattern` becomes `content`.
    surround,  ///< Each match of `pattern` gets `content` on both sides.
    prepend,   ///< `content` goes before a text that is not empty.
    strip_start,
    strip_end,
    character_map,
  };

  Type type;
  text::NormalForm form = text::NormalForm::nfc;
  text::Pattern pattern;
  std::string content;
  bool by_character = false;  ///< It rewrites single characters; spaces and line feeds stay blank.
  std::shared_ptr<const CharacterMap> map;
};

/// Whether a text can be cut before a space or a line feed, and its parts put through this step
/// apart, without changing the words between white space.
bool keeps_words_apart(const Normalizer& step);

/// Whether a part of a text holds the start and the end of the whole.
struct Edges {
  bool start = true;
  bool end = true;
};

std::string normalize(std::span<const Normalizer> steps, std::string_view text, Edges edges = {});

struct BertOptions {
  bool clean_text = true;
  bool isolate_chinese = true;
  bool strip_accents = true;
  bool lowercase = true;
};

std::vector<Normalizer> bert_normalizers(BertOptions options);

/// The steps of SentencePiece: an optional ▁ in front, and ▁ for each space.
std::vector<Normalizer> sentencepiece_normalizers(bool prepend);

/// The step for the bytes of a CharacterMap.
Normalizer character_map_normalizer(std::string bytes);

/// SentencePiece's sign for a space.
constexpr std::string_view kSpaceSign = "▁";

/// `text` with `content` for each match. A result past kMaxEncodeBytes is an error.
std::string replace_matches(std::string_view text, const text::Pattern& pattern,
                            std::string_view content);

}  // namespace lockstep::tokenizer
