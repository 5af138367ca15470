// The routes that need a tokenizer or a template, and no weights.

#include "base/utf8.h"
#include "server/prompts.h"
#include "server/routes/routes.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::server {
namespace {

/// Part of a character is given as its bytes.
std::string token_with_piece(Token token, const Tokenizer& tokenizer) {
  const std::string_view piece = tokenizer.piece(token);
  const Json shown = valid_utf8_length(piece) == piece.size()
                         ? Json(piece)
                         : Json(std::vector<std::uint8_t>(piece.begin(), piece.end()));
  return fmt::format(R"({{"id":{},"piece":{}}})", token, dump_json(shown));
}

}  // namespace

HttpResponse post_tokenize(Call& call) {
  Body& body = call.body;
  const Tokenizer& tokenizer = call.context.tokenizer();
  const TokenizeOptions options{.add_special = body.take_flag("add_special").value_or(false),
                                .parse_special = body.take_flag("parse_special").value_or(true)};
  const bool with_pieces = body.take_flag("with_pieces").value_or(false);
  const Json content = body.take_required("content");
  body.skip({"model"});
  body.warn_of_rest();

  const auto tokens = std::make_shared<const std::vector<Token>>(
      content.is_array() ? read_mixed_tokens(content, "content", tokenizer, options)
                         : tokenizer.tokenize(as_string(content, "content"), options));
  const auto write_token = [tokens, tokenizer, with_pieces](std::size_t index) {
    const Token token = (*tokens)[index];
    return with_pieces ? token_with_piece(token, tokenizer) : std::to_string(token);
  };
  LazyObject response;
  response.set("tokens", lazy_array(tokens->size(), write_token));
  add_warnings(response.fields(), call.warnings());
  return {.body = response.text()};
}

HttpResponse post_detokenize(Call& call) {
  const std::vector<Token> tokens = as_tokens(call.body.take_required("tokens"), "tokens");
  call.body.skip({"model"});
  call.body.warn_of_rest();
  return json_response(call, {{"content", call.context.tokenizer().detokenize(tokens)}});
}

HttpResponse post_apply_template(Call& call) {
  Request request = take_chat(call, Delivery(call));
  auto& [messages, options] = std::get<Conversation>(request.prompt);
  std::string prompt =
      call.context.formatter().prepare(messages, std::move(options), request.params).text;

  // /completion would add a second one.
  const tokenizer::Tokenizer& tokenizer = call.context.tokenizer().implementation();
  if (const std::optional<Token> bos = tokenizer.special().bos; bos && tokenizer.adds_bos()) {
    if (prompt.starts_with(tokenizer.piece(*bos))) prompt.erase(0, tokenizer.piece(*bos).size());
  }
  return json_response(call, {{"prompt", prompt}});
}

}  // namespace lockstep::server
