// A tokenizer as plain data, in one form for all the file formats.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"

namespace lockstep::tokenizer {

struct Merge {
  Token left, right, result;
};

/// How one word becomes tokens.
struct WordModel {
  enum class Type {
    ranked_merges,  ///< BPE: join the neighbours that come first in `merges`.
    scored_merges,  ///< SentencePiece's BPE: join those that spell the token of highest score.
    wordpiece,      ///< The longest token at each place.
    whole_words,
    unigram,  ///< The tokens whose scores have the greatest sum.
  };

  Type type = Type::ranked_merges;
  std::vector<Merge> merges;
  std::vector<float> scores;  ///< By token.
  std::optional<Token> unknown;
  bool byte_fallback = false;             ///< A character with no token becomes byte tokens.
  bool fuse_unknown = false;              ///< A run of unknown characters is one token.
  bool ignore_merges = false;             ///< A word that is itself a token is never split.
  std::string continuing_prefix = "##";   ///< WordPiece: marks a token that starts no word.
  std::size_t max_word_characters = 100;  ///< WordPiece: a longer word is unknown.
};

/// A token that is found whole in the text before the rest is split.
struct AddedToken {
  Token id = 0;
  bool lstrip = false;       ///< It takes the white space before it.
  bool rstrip = false;       ///< It takes the white space after it.
  bool single_word = false;  ///< It does not match inside a word.
  bool normalized = false;   ///< It is looked for after normalising.
};

/// How spellings become text.
struct Decoder {
  enum class Type {
    literal,
    byte_level,
    metaspace,  ///< `sign` is a space.
    wordpiece,  ///< A space goes before each token that does not start with `sign`.
  };
  /// What a whole text loses at its start.
  enum class Trim { nothing, one_space, first_token_spaces };

  Type type = Type::literal;
  std::string sign;
  Trim trim = Trim::nothing;
  bool cleanup = false;  ///< WordPiece: no space before punctuation or a contraction.
};

/// Another library's way to split text, for a tokenizer whose own is not implemented here. It takes
/// the place of the normalizers, the pre-tokenizers and the word model.
struct ForeignModel {
  /// Appends the tokens of a text between added tokens. Any threads may call it at once.
  std::function<void(std::string_view text, std::vector<Token>& out)> encode;
  StringTable pieces;  ///< By token.
};

/// Every id in it is within the vocabulary.
struct Definition {
  Vocabulary vocabulary;
  std::vector<AddedToken> added;
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  WordModel model;
  Decoder decoder;
  std::optional<ForeignModel> foreign;

  std::vector<Token> before, after;  ///< What add_special puts around a text.
  bool adds_separator = false;
  bool adds_bos_to_chats = false;  ///< See Tokenizer::chat_bos().
  /// The template_digest() of each template that was converted with the file, which gets no BOS.
  std::vector<std::string> converted_templates;
  SpecialTokens special;
  std::vector<Token> end_tokens;  ///< Besides EOS, EOT and EOM.
  std::vector<Token> suppressed_tokens;
  std::size_t padded_size = 0;  ///< The model's rows of logits, where they are known.

  ChatTemplates chat_templates;
  std::map<std::string, std::string> template_variables;

  /// The steps and model options as tokenizer.json gave them, for writing to GGUF. Empty for a
  /// tokenizer that GGUF's standard keys defined.
  std::string pipeline_json;
};

inline std::string template_digest(std::string_view source) {
  return std::to_string(hash_text(source));
}

Definition read_gguf_definition(const formats::Metadata& metadata);
/// The tokens, their roles and the templates alone, whatever the tokenizer's model is.
Definition read_gguf_vocabulary(const formats::Metadata& metadata);
Definition read_folder_definition(const std::filesystem::path& folder);
void write_gguf_definition(const Definition& definition, std::size_t vocab_size,
                           formats::Metadata& metadata);

}  // namespace lockstep::tokenizer
