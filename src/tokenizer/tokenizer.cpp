#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/utf8_gate.h"
#include "tokenizer/definition.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/vocabulary.h"

namespace lockstep::tokenizer {
namespace {

/// By token, the bytes that it adds in the middle of a text.
StringTable make_pieces(const Vocabulary& vocabulary, const Decoder& decoder);

void append_with_spaces(std::string_view spelling, std::string_view sign, std::string& out) {
  for (std::size_t at = 0; (at = spelling.find(sign)) != std::string_view::npos;) {
    out.append(spelling.substr(0, at)).push_back(' ');
    spelling.remove_prefix(at + sign.size());
  }
  out += spelling;
}

bool clings_to_previous_word(std::string_view spelling) {
  constexpr std::array<std::string_view, 9> starts = {".",  "?",  "!",   ",",  "n't",
                                                      "'m", "'s", "'ve", "'re"};
  return std::any_of(starts.begin(), starts.end(),
                     [&](std::string_view start) { return spelling.starts_with(start); });
}

void append_word_part(std::string_view spelling, const Decoder& decoder, std::string& out) {
  if (!decoder.sign.empty() && spelling.starts_with(decoder.sign)) {
    spelling.remove_prefix(decoder.sign.size());
  } else if (!decoder.cleanup || !clings_to_previous_word(spelling)) {
    out += ' ';
  }
  out += spelling;
}

void append_piece(std::string_view spelling, TokenKind kind, const Decoder& decoder,
                  std::string& out) {
  if (kind == TokenKind::unused) return;
  const std::optional<std::uint8_t> byte = spelled_byte(spelling);
  if (kind == TokenKind::byte && byte) {
    out += static_cast<char>(*byte);
  } else if (decoder.type == Decoder::Type::wordpiece) {
    append_word_part(spelling, decoder, out);
  } else if (decoder.type == Decoder::Type::byte_level && kind == TokenKind::normal) {
    append_spelled_bytes(spelling, out);
  } else if (decoder.type == Decoder::Type::metaspace && !is_control(kind)) {
    append_with_spaces(spelling, decoder.sign, out);
  } else {
    out += spelling;
  }
}

StringTable make_pieces(const Vocabulary& vocabulary, const Decoder& decoder) {
  StringTable pieces;
  pieces.reserve(vocabulary.size(), vocabulary.bytes());
  std::string piece;
  for (Token token = 0; vocabulary.contains(token); ++token) {
    piece.clear();
    append_piece(vocabulary.spelling(token), vocabulary.kind(token), decoder, piece);
    pieces.add(piece);
  }
  return pieces;
}

void sort_distinct(std::vector<Token>& tokens) {
  std::sort(tokens.begin(), tokens.end());
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(Definition given)
      : definition(std::move(given)),
        pipeline(definition),
        pieces(definition.foreign ? definition.foreign->pieces
                                  : make_pieces(definition.vocabulary, definition.decoder)) {
    SpecialTokens& special = definition.special;
    for (const std::string_view spelling : {"<0x0A>", "Ċ", "\n"}) {
      const std::optional<Token> token = definition.vocabulary.find(spelling);
      if (token && pieces[*token] == "\n") special.newline = token;
    }
    for (const std::optional<Token> end : {special.eos, special.eot, special.eom}) {
      if (end) definition.end_tokens.push_back(*end);
    }
    sort_distinct(definition.end_tokens);
    sort_distinct(definition.suppressed_tokens);
  }

  Definition definition;
  Pipeline pipeline;
  StringTable pieces;
};

Tokenizer::Tokenizer(Definition definition)
    : parts_(std::make_shared<Parts>(std::move(definition))) {}

Tokenizer Tokenizer::from_gguf(const formats::Metadata& metadata, std::size_t vocab_size) {
  Definition definition = read_gguf_definition(metadata);
  definition.padded_size = vocab_size;
  return Tokenizer(std::move(definition));
}

Tokenizer Tokenizer::from_folder(const std::filesystem::path& folder) {
  return Tokenizer(read_folder_definition(folder));
}

void Tokenizer::write_gguf(formats::Metadata& metadata, std::size_t vocab_size) const {
  write_gguf_definition(parts_->definition, vocab_size, metadata);
}

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  const Definition& definition = parts_->definition;
  std::vector<Token> tokens;
  if (options.add_special) tokens = definition.before;
  const text::Range everything{0, text.size()};
  parts_->pipeline.encode(text, {&everything, options.parse_special ? 1u : 0u}, options.budget,
                          tokens);
  if (options.add_special) {
    tokens.insert(tokens.end(), definition.after.begin(), definition.after.end());
  }
  return tokens;
}

std::vector<Token> Tokenizer::encode_spans(std::span<const TextSpan> spans, TokenBudget* budget,
                                           PassageStore store) const {
  std::size_t bytes = 0;
  for (const TextSpan& span : spans) bytes += span.text.size();
  std::string text;
  text.reserve(bytes);
  std::vector<text::Range> trusted;
  for (const TextSpan& span : spans) {
    if (span.text.empty()) continue;
    if (text::is_continuation_byte(span.text.front())) {
      fail(ErrorKind::invalid_argument, "the text is not UTF-8 (byte 0x{:02X} at offset {})",
           static_cast<std::uint8_t>(span.text.front()), text.size());
    }
    const bool continues = !trusted.empty() && trusted.back().end == text.size();
    if (span.trusted && !continues) trusted.push_back({.begin = text.size()});
    text += span.text;
    if (span.trusted) trusted.back().end = text.size();
  }
  std::vector<Token> tokens;
  parts_->pipeline.encode(text, trusted, budget, tokens, store);
  return tokens;
}

std::vector<Token> Tokenizer::encode_continuation(std::string_view text) const {
  std::vector<Token> tokens;
  parts_->pipeline.encode_continuation(text, tokens);
  return tokens;
}

std::string Tokenizer::decode(std::span<const Token> tokens, DecodeOptions options) const {
  const Decoder::Trim trim = parts_->definition.decoder.trim;
  std::string bytes;
  bool first = true;
  for (const Token token : tokens) {
    if (kind(token) == TokenKind::unused) continue;
    if (is_control(kind(token)) && !options.render_special) continue;
    bytes += piece(token);
    if (first && trim == Decoder::Trim::first_token_spaces) std::erase(bytes, ' ');
    first = false;
  }
  if (trim == Decoder::Trim::one_space && bytes.starts_with(' ')) bytes.erase(0, 1);
  return text::to_valid_utf8(bytes);
}

std::size_t Tokenizer::size() const { return parts_->pieces.size(); }

std::size_t Tokenizer::padded_size() const {
  return std::max(size(), parts_->definition.padded_size);
}

void Tokenizer::check(Token token) const {
  const std::size_t ids = padded_size();
  if (token >= 0 && static_cast<std::size_t>(token) < ids) return;
  fail(ErrorKind::invalid_argument, "token {} is outside the vocabulary of {}", token, ids);
}

std::string_view Tokenizer::piece(Token token) const {
  return parts_->definition.vocabulary.contains(token) ? parts_->pieces[token] : "";
}

TokenKind Tokenizer::kind(Token token) const {
  const Vocabulary& vocabulary = parts_->definition.vocabulary;
  return vocabulary.contains(token) ? vocabulary.kind(token) : TokenKind::unused;
}

std::optional<Token> Tokenizer::find(std::string_view spelling) const {
  return parts_->definition.vocabulary.find(spelling);
}

std::string_view Tokenizer::spelling(Token token) const {
  const Vocabulary& vocabulary = parts_->definition.vocabulary;
  return vocabulary.contains(token) ? vocabulary.spelling(token) : "";
}

const SpecialTokens& Tokenizer::special() const { return parts_->definition.special; }
bool Tokenizer::adds_bos() const { return !parts_->definition.before.empty(); }
bool Tokenizer::adds_eos() const { return !parts_->definition.after.empty(); }
std::span<const Token> Tokenizer::leading_tokens() const { return parts_->definition.before; }
std::span<const Token> Tokenizer::trailing_tokens() const { return parts_->definition.after; }
bool Tokenizer::adds_separator() const { return parts_->definition.adds_separator; }
std::span<const Token> Tokenizer::end_tokens() const { return parts_->definition.end_tokens; }

std::optional<Token> Tokenizer::chat_bos(std::string_view chat_template) const {
  const Definition& definition = parts_->definition;
  if (!definition.adds_bos_to_chats || !adds_bos() ||
      std::ranges::count(definition.converted_templates, template_digest(chat_template)) > 0) {
    return std::nullopt;
  }
  return leading_tokens().front();
}

bool Tokenizer::is_end(Token token) const {
  const std::span<const Token> ends = end_tokens();
  return std::binary_search(ends.begin(), ends.end(), token);
}

std::span<const Token> Tokenizer::suppressed_tokens() const {
  return parts_->definition.suppressed_tokens;
}

const ChatTemplates& Tokenizer::chat_templates() const { return parts_->definition.chat_templates; }

const std::map<std::string, std::string>& Tokenizer::template_variables() const {
  return parts_->definition.template_variables;
}

}  // namespace lockstep::tokenizer
