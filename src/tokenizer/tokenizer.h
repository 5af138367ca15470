// Text to tokens and back, as Hugging Face's `tokenizers` package does it. files/ reads a GGUF file
// or a folder into a Definition, and a Pipeline encodes text by that definition.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/token.h"

namespace lockstep::formats {
class Metadata;
}

namespace lockstep::tokenizer {

struct Definition;
class PassageCache;
class TokenBudget;

/// The values are those of GGUF's tokenizer.ggml.token_type.
enum class TokenKind : std::uint8_t {
  normal = 1,
  unknown = 2,       ///< Stands for text that the vocabulary cannot spell. Parsed like `control`.
  control = 3,       ///< Structure, such as <|im_end|>. Only trusted text can yield one.
  user_defined = 4,  ///< An added token, such as <think>, that is matched whole in any text.
  unused = 5,        ///< Padding. Its piece is empty.
  byte = 6,          ///< <0x41> and the like. Its piece is that one byte.
};

struct SpecialTokens {
  std::optional<Token> bos, eos;
  std::optional<Token> eot, eom;  ///< End of a turn, and of a message within one.
  std::optional<Token> unknown, separator, padding, mask, newline;
  std::optional<Token> fim_prefix, fim_suffix, fim_middle, fim_padding, fim_repo, fim_separator;
};

/// Jinja sources by name. The one for ordinary chat is "default".
using ChatTemplates = std::map<std::string, std::string, std::less<>>;
/// The name of the template of a model's processor, where that is not the default one too.
inline constexpr const char* kMediaTemplate = "media";

struct EncodeOptions {
  bool add_special = true;    ///< Put BOS, EOS and the like around the text, if the model asks.
  bool parse_special = true;  ///< Control-token text becomes that token; otherwise it stays text.
  TokenBudget* budget = nullptr;  ///< Refuses or cuts a text that is far too long.
};

struct DecodeOptions {
  bool render_special = true;  ///< Control tokens give their text; otherwise nothing.
};

/// Part of a prompt. A template's own text is trusted; messages and tool results are not.
struct TextSpan {
  std::string_view text;
  bool trusted = false;
};

/// Where one tenant's prompts keep the tokens of their passages. Without a cache, none are kept.
struct PassageStore {
  PassageCache* cache = nullptr;
  std::string_view tenant;
};

/// The most text that one call encodes.
constexpr std::size_t kMaxEncodeBytes = std::size_t{256} << 20;

/// Immutable: copies are cheap, and any threads may share one.
class Tokenizer {
 public:
  /// From the tokenizer.* keys of a GGUF file of any architecture. Keeps nothing of `metadata`.
  /// `vocab_size` is the model's, where that is known. It may be padded past the listed tokens.
  static Tokenizer from_gguf(const formats::Metadata& metadata, std::size_t vocab_size = 0);

  /// From a Hugging Face folder: tokenizer.json, and where present tokenizer_config.json,
  /// special_tokens_map.json, config.json, generation_config.json and the chat templates.
  static Tokenizer from_folder(const std::filesystem::path& folder);

  explicit Tokenizer(Definition definition);

  /// Sets the tokenizer.* keys, padded to the model's `vocab_size`. What GGUF's standard keys
  /// cannot express is kept in a key of our own, with a warning that other programs will miss it.
  void write_gguf(formats::Metadata& metadata, std::size_t vocab_size) const;

  /// Text that is not UTF-8 is an invalid_argument error.
  std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;

  /// Encodes the spans as one text, adding nothing around it: a template prints its own BOS. A
  /// control token is recognised only where all of its text is trusted.
  std::vector<Token> encode_spans(std::span<const TextSpan> spans, TokenBudget* budget = nullptr,
                                  PassageStore store = {}) const;

  /// Encodes text from the middle of an output, so that the pieces join to exactly that text if the
  /// vocabulary can spell it: no space goes in front, nothing is normalised, and added tokens are
  /// not looked for.
  std::vector<Token> encode_continuation(std::string_view text) const;

  /// A whole text: the pieces joined, less the space that encoding puts in front, as valid UTF-8.
  /// To continue a text, pass each piece() through a Utf8Gate instead.
  std::string decode(std::span<const Token> tokens, DecodeOptions options = {}) const;

  /// A model's vocabulary may be padded past this. Such ids are `unused`, like any other outside
  /// the range.
  std::size_t size() const;
  /// With the model's padding, which a model can generate too.
  std::size_t padded_size() const;
  /// Throws unless the id is a token or padding.
  void check(Token token) const;

  /// The bytes that a token adds in the middle of a text, which may be part of a character. A
  /// control token gives its text. The view lives as long as any copy of this tokenizer.
  std::string_view piece(Token token) const;
  TokenKind kind(Token token) const;

  /// The token that the vocabulary spells exactly so, such as "<|im_end|>" or "Ġthe".
  std::optional<Token> find(std::string_view spelling) const;
  std::string_view spelling(Token token) const;

  const SpecialTokens& special() const;

  /// Whether add_special puts a token before a text, and one after it: EOS, or BERT's separator.
  bool adds_bos() const;
  bool adds_eos() const;

  /// The tokens that it puts there.
  std::span<const Token> leading_tokens() const;
  std::span<const Token> trailing_tokens() const;

  /// The BOS token that a chat prompt starts with even if `chat_template` prints none. llama.cpp
  /// gives one to a GGUF file that adds BOS to any text. transformers gives none to a folder, so a
  /// file converted from a folder gets none with the folder's own templates.
  std::optional<Token> chat_bos(std::string_view chat_template) const;

  /// Whether the first of a pair of texts is followed by a separator as well as by its end.
  bool adds_separator() const;

  /// Every token that ends a generation, in ascending order.
  std::span<const Token> end_tokens() const;
  bool is_end(Token token) const;

  /// Tokens that the model must never generate.
  std::span<const Token> suppressed_tokens() const;

  const ChatTemplates& chat_templates() const;

  /// "bos_token", "eos_token" and the other strings that a chat template may use.
  const std::map<std::string, std::string>& template_variables() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep::tokenizer
