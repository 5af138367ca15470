#include "tokenizer/pieces.h"

#include <algorithm>
#include <array>

#include "tokenizer/byte_level.h"

namespace lockstep::tokenizer {
namespace {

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

}  // namespace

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

}  // namespace lockstep::tokenizer
