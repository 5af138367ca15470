// Tokenizers, templates and grammars, which need no weights.

#include "capi/objects.h"
#include "jinja/template.h"
#include "lockstep/grammar.h"
#include "tokenizer/tokenizer.h"

using namespace lockstep;
using namespace lockstep::capi;

namespace {

void check_flags(uint32_t flags, uint32_t known) {
  if ((flags & ~known) == 0) return;
  fail_call(fmt::format("flags is {}; this function takes only the bits of {}", flags, known));
}

Json tokenizer_json(const tokenizer::Tokenizer& tokenizer) {
  const auto id = [](std::optional<Token> token) { return token ? Json(*token) : Json(); };
  std::vector<Token> controls;
  for (Token token = 0; static_cast<std::size_t>(token) < tokenizer.size(); ++token) {
    const tokenizer::TokenKind kind = tokenizer.kind(token);
    if (kind == tokenizer::TokenKind::control || kind == tokenizer::TokenKind::unknown) {
      controls.push_back(token);
    }
  }
  return {{"size", tokenizer.size()},
          {"bos", id(tokenizer.special().bos)},
          {"eos", id(tokenizer.special().eos)},
          {"end_tokens", tokenizer.end_tokens()},
          {"control_tokens", controls}};
}

}  // namespace

lockstep_tokenizer* lockstep_tokenizer_load(const char* model, lockstep_progress_fn progress,
                                            void* user) {
  return construct<lockstep_tokenizer>([&] {
    return make<lockstep_tokenizer>(
        lockstep::Tokenizer::load(required(model, "model"), progress_handler(progress, user)));
  });
}

lockstep_tokenizer* lockstep_engine_tokenizer(lockstep_engine* engine) {
  return construct<lockstep_tokenizer>(
      [&] { return make<lockstep_tokenizer>(find(engine)->value.tokenizer()); });
}

lockstep_tokenizer* lockstep_embedder_tokenizer(lockstep_embedder* embedder) {
  return construct<lockstep_tokenizer>(
      [&] { return make<lockstep_tokenizer>(find(embedder)->value.tokenizer()); });
}

void lockstep_tokenizer_free(lockstep_tokenizer* tokenizer) { destroy(tokenizer); }

lockstep_status lockstep_tokenizer_info(lockstep_tokenizer* tokenizer, char** json) {
  clear_outputs(json);
  return guard_reentrant([&] {
    required(json, "json");
    give(dump_json(tokenizer_json(find(tokenizer)->value.implementation())), json);
  });
}

lockstep_status lockstep_tokenizer_encode(lockstep_tokenizer* tokenizer, const char* text,
                                          size_t size, uint32_t flags, lockstep_token** tokens,
                                          size_t* count) {
  clear_outputs(tokens, count);
  return guard_reentrant([&] {
    check_flags(flags, LOCKSTEP_ADD_SPECIAL | LOCKSTEP_PARSE_SPECIAL);
    const TokenizeOptions options{.add_special = (flags & LOCKSTEP_ADD_SPECIAL) != 0,
                                  .parse_special = (flags & LOCKSTEP_PARSE_SPECIAL) != 0};
    give(find(tokenizer)->value.tokenize(text_argument(text, size, "text"), options),
         required(tokens, "tokens"), required(count, "count"));
  });
}

lockstep_status lockstep_tokenizer_decode(lockstep_tokenizer* tokenizer,
                                          const lockstep_token* tokens, size_t count,
                                          uint32_t flags, char** text, size_t* size) {
  clear_outputs(text, size);
  return guard_reentrant([&] {
    check_flags(flags, LOCKSTEP_RENDER_SPECIAL);
    give(find(tokenizer)->value.detokenize(array_argument(tokens, count, "tokens"),
                                           {.render_special = flags != 0}),
         required(text, "text"), size);
  });
}

lockstep_status lockstep_tokenizer_piece(lockstep_tokenizer* tokenizer, lockstep_token token,
                                         char* buffer, size_t capacity, size_t* size) {
  clear_outputs(size);
  return guard_reentrant([&] {
    const std::span<char> room = array_argument(buffer, capacity, "buffer");
    const auto loaded = find(tokenizer);
    loaded->value.implementation().check(token);
    const std::string_view piece = loaded->value.piece(token);
    *required(size, "size") = piece.size();
    if (piece.size() > capacity) fail_capacity(capacity, piece.size());
    std::ranges::copy(piece, room.begin());
  });
}

lockstep_status lockstep_template_render(const char* source, const char* variables, char** text,
                                         size_t* size) {
  clear_outputs(text, size);
  return guard([&] {
    namespace jinja = lockstep::jinja;
    required(text, "text");
    const jinja::Template parsed(required(source, "source"), "template");
    const Json context = parse_json(variables != nullptr ? variables : "{}", "variables");
    give(parsed.render(JsonReader(context, "variables").object(), {.time = jinja::current_time()})
             .str(),
         text, size);
  });
}

lockstep_status lockstep_schema_to_grammar(const char* schema, const char* options,
                                           char** grammar) {
  return give_text(grammar, [&] {
    int max_whitespace = lockstep::grammar::kDefaultMaxWhitespace;
    read_options(options,
                 [&](const JsonReader& fields) { fields["max_whitespace"].read(max_whitespace); });
    return json_schema_to_gbnf(required(schema, "schema"), max_whitespace);
  });
}
