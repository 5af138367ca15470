// The parts of the public API that need no weights: the tokenizer, schemas and the version.

#include "lockstep/tokenizer.h"

#include "base/error.h"
#include "base/typed_errors.h"
#include "grammar/compiler.h"
#include "lockstep/grammar.h"
#include "lockstep/version.h"
#include "model/model_file.h"
#include "runners/backend/loader.h"
#include "runners/common/source.h"

namespace lockstep {
namespace {

/// It has the keys of a loaded model, which for Ollama's files depend on the tensors. A file
/// whose tensors are missing or of an unknown type still has its tokenizer.
model::ModelFile open_for_tokenizer(const std::filesystem::path& path) {
  try {
    return model::open_model_file(path);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    return {.metadata = formats::read_gguf_metadata(path)};
  }
}

}  // namespace

Tokenizer Tokenizer::load(std::string_view model, const ProgressHandler& on_progress) {
  return entry_point([&] {
    const std::filesystem::path path = runners::locate_tokenizer(model, on_progress);
    if (is_directory(path)) return Tokenizer(tokenizer::Tokenizer::from_folder(path));
    const model::ModelFile file = open_for_tokenizer(path);
    return Tokenizer(runners::read_gguf_tokenizer(path, file.metadata, file.tensors));
  });
}

Tokenizer::Tokenizer(tokenizer::Tokenizer tokenizer)
    : tokenizer_(std::make_shared<tokenizer::Tokenizer>(std::move(tokenizer))) {}

std::vector<Token> Tokenizer::tokenize(std::string_view text, TokenizeOptions options) const {
  return entry_point([&] {
    return tokenizer_->encode(
        text, {.add_special = options.add_special, .parse_special = options.parse_special});
  });
}

std::string Tokenizer::detokenize(std::span<const Token> tokens, DetokenizeOptions options) const {
  return entry_point([&] {
    for (const Token token : tokens) {
      if (!is_media(token)) tokenizer_->check(token);
    }
    return tokenizer_->decode(tokens, {.render_special = options.render_special});
  });
}

std::string_view Tokenizer::piece(Token token) const { return tokenizer_->piece(token); }

bool Tokenizer::is_end(Token token) const { return tokenizer_->is_end(token); }

std::size_t Tokenizer::size() const { return tokenizer_->size(); }

std::string json_schema_to_gbnf(std::string_view schema, int max_whitespace) {
  return grammar::schema_to_gbnf(schema, {.max_whitespace = max_whitespace});
}

std::string_view version() { return LOCKSTEP_VERSION; }

}  // namespace lockstep
