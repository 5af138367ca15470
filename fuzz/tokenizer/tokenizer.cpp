// An input is a GGUF file or a tokenizer.json. Seed it with tests/fixtures/tokenizers.
#include "tokenizer/tokenizer.h"

#include <cstdlib>

#include "../formats/scratch_file.h"
#include "base/utf8.h"
#include "formats/gguf.h"
#include "lockstep/error.h"
#include "tokenizer/files/tokenizer_json.h"

#include <nlohmann/json.hpp>

namespace lockstep::tokenizer {
namespace {

constexpr std::string_view kText =
    " It's e\u0301 ﬁ 1234<s>\t\t語🦉  <|end|>x [SEP]\r\n<think> ";

Tokenizer read_tokenizer(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (bytes.starts_with("GGUF")) {
    return Tokenizer::from_gguf(formats::read_gguf_metadata(scratch_file(data, size)));
  }
  return Tokenizer(tokenizer::parse_tokenizer_json(bytes, Json(), "tokenizer.json"));
}

void exercise(const Tokenizer& tokenizer) {
  const std::vector<Token> tokens = tokenizer.encode(kText);
  for (const Token token : tokens) {
    if (token < 0 || static_cast<std::size_t>(token) >= tokenizer.size()) std::abort();
  }
  const std::string text = tokenizer.decode(tokens);
  if (valid_utf8_length(text) < text.size()) std::abort();
  tokenizer.encode(text, {.parse_special = false});
  tokenizer.encode_continuation(text);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const Tokenizer tokenizer = read_tokenizer(data, size);
    exercise(tokenizer);
    // Writing tries every named pre-tokenizer, which is too slow for every input.
    if (size % 64 != 0) return 0;
    formats::Metadata metadata;
    tokenizer.write_gguf(metadata, tokenizer.size());
    exercise(Tokenizer::from_gguf(metadata));
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::tokenizer
