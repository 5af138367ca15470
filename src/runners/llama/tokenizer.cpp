// A tokenizer that lets libllama split ordinary text, for the kinds that Lockstep lacks.

#include "base/error.h"
#include "runners/llama/model_file.h"
#include "runners/llama/weights.h"
#include "text/unicode.h"
#include "tokenizer/definition.h"

namespace lockstep::llama {
namespace {

// Most of libllama's pre-tokenizers are a std::regex, which takes about 300 bytes of stack for each
// character of a match.
constexpr std::size_t kLongestRunBytes = 4096;

/// How much of `text` comes before a run that a pattern might match whole grows too long.
std::size_t safe_length(std::string_view text) {
  std::size_t run_start = 0;
  bool follows_space = false;
  for (std::size_t at = 0; at < text.size();) {
    if (at - run_start >= kLongestRunBytes) return at;
    const std::string_view character = text.substr(at, text::character_at(text, at).length);
    const bool is_space = text::skip_white_space(character, 0) > 0;
    // Some patterns take any mix of line ends and slashes.
    if (follows_space && !is_space && character != "/") run_start = at;
    follows_space = is_space;
    at += character.size();
  }
  return text.size();
}

void append_tokens(const llama_vocab* vocabulary, std::string_view text, bool add_special,
                   std::vector<Token>& out) {
  const Watch watch;
  const std::size_t start = out.size();
  const auto tokenize = [&](std::size_t room) {
    out.resize(start + room);
    try {
      return LLAMA_CALL(llama_tokenize)(vocabulary, text.data(), text.size(), out.data() + start,
                                        room, add_special, /*parse_special=*/false);
    } catch (const std::exception& error) {
      fail(ErrorKind::invalid_argument, "libllama cannot tokenize \"{:.80}\": {}", text,
           error.what());
    }
  };
  const int count = tokenize(text.size() + 4);
  out.resize(start + (count < 0 ? tokenize(-count) : count));
}

std::string piece_of(const llama_vocab* vocabulary, Token token) {
  const auto write = [&](std::string& piece) {
    return LLAMA_CALL(llama_token_to_piece)(vocabulary, token, piece.data(), piece.size(),
                                            /*lstrip=*/0, /*special=*/true);
  };
  std::string piece;
  piece.resize(-write(piece));
  write(piece);
  return piece;
}

void read_special_tokens(const llama_vocab* vocabulary, tokenizer::Definition& definition) {
  tokenizer::SpecialTokens& special = definition.special;
  const auto assume = [&](std::optional<Token>& role, Token token) {
    if (!role && definition.vocabulary.contains(token)) role = token;
  };
  assume(special.bos, LLAMA_CALL(llama_vocab_bos)(vocabulary));
  assume(special.eos, LLAMA_CALL(llama_vocab_eos)(vocabulary));
  assume(special.separator, LLAMA_CALL(llama_vocab_sep)(vocabulary));
  definition.adds_separator = LLAMA_CALL(llama_vocab_get_add_sep)(vocabulary);

  // Some kinds of tokenizer add nothing, whatever the flags say.
  std::vector<Token> around;
  append_tokens(vocabulary, "", /*add_special=*/true, around);
  const bool leads = LLAMA_CALL(llama_vocab_get_add_bos)(vocabulary) && !around.empty();
  definition.before.assign(around.begin(), around.begin() + (leads ? 1 : 0));
  definition.after.assign(around.begin() + (leads ? 1 : 0), around.end());

  for (tokenizer::AddedToken& added : definition.added) {
    const llama_token_attr attributes = LLAMA_CALL(llama_vocab_get_attr)(vocabulary, added.id);
    added.lstrip = (attributes & LLAMA_TOKEN_ATTR_LSTRIP) != 0;
    added.rstrip = (attributes & LLAMA_TOKEN_ATTR_RSTRIP) != 0;
  }
}

}  // namespace

tokenizer::Tokenizer read_tokenizer(const std::filesystem::path& path,
                                    const formats::Metadata& metadata) {
  const std::shared_ptr<const llama_model> model = read_model(path, Reading::vocabulary);
  const llama_vocab* vocabulary = LLAMA_CALL(llama_model_get_vocab)(model.get());
  tokenizer::Definition definition = tokenizer::read_gguf_vocabulary(metadata);
  if (LLAMA_CALL(llama_vocab_n_tokens)(vocabulary) !=
      static_cast<int>(definition.vocabulary.size())) {
    fail(ErrorKind::unsupported, "libllama finds no tokenizer in {}", path.string());
  }
  read_special_tokens(vocabulary, definition);

  tokenizer::ForeignModel& foreign = definition.foreign.emplace();
  foreign.encode = [model, vocabulary](std::string_view text, std::vector<Token>& out) {
    const bool has_patterns = LLAMA_CALL(llama_vocab_type)(vocabulary) == LLAMA_VOCAB_TYPE_BPE;
    while (!text.empty()) {
      const std::size_t length = has_patterns ? safe_length(text) : text.size();
      append_tokens(vocabulary, text.substr(0, length), /*add_special=*/false, out);
      text.remove_prefix(length);
    }
  };
  for (Token token = 0; definition.vocabulary.contains(token); ++token) {
    const bool unused = definition.vocabulary.kind(token) == tokenizer::TokenKind::unused;
    foreign.pieces.add(unused ? "" : piece_of(vocabulary, token));
    if (LLAMA_CALL(llama_vocab_is_eog)(vocabulary, token)) definition.end_tokens.push_back(token);
  }
  std::vector<Token> letter;
  foreign.encode("a", letter);
  if (!letter.empty() && foreign.pieces[letter[0]].starts_with(' ')) {
    definition.decoder.trim = tokenizer::Decoder::Trim::one_space;
  }
  return tokenizer::Tokenizer(std::move(definition));
}

}  // namespace lockstep::llama
