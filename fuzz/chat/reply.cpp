// An input is a reply format (a name or a description) on one line, and then a model's output.
#include <cstdlib>

#include "../../tests/support/tokenizers.h"
#include "base/utf8.h"
#include "chat/prompt/formatter.h"
#include "lockstep/error.h"
#include "text/utf8_gate.h"

namespace lockstep::chat {
namespace {

/// Parses the output in pieces of about `step` bytes.
Reply parse(const Prompt& prompt, const tokenizer::Tokenizer& tokenizer,
            std::span<const Token> tokens, std::size_t step) {
  ReplyParser parser(prompt.syntax);
  Output piece;
  for (const Token& token : tokens) {
    const std::string_view text = tokenizer.piece(token);
    if (text.size() > 1) piece.markers.push_back({token, piece.text.size(), text.size()});
    piece.text += text;
    if (piece.text.size() < step && &token != &tokens.back()) continue;
    parser.push(piece.text, piece.markers);
    piece = {};
  }
  parser.finish(tokens.size() % 2 == 0 ? StopReason::end_token : StopReason::token_limit);
  return parser.reply();
}

bool is_utf8(std::string_view text) { return valid_utf8_length(text) == text.size(); }

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const tokenizer::Tokenizer tokenizer = testing::make_tokenizer(
      {.user_defined = {"</think>", "<arg_value>", "</arg_value>", "<|\"|>"},
       .control = {"</s>", "<|channel|>", "<|end|>", "<|python_tag|>", "[TOOL_CALLS]"}});
  static const Formatter formatter(tokenizer, "{{ messages[0].content }}");
  const std::string input = text::to_valid_utf8({reinterpret_cast<const char*>(data), size});
  const std::size_t line_end = std::min(input.find('\n'), input.size());
  const Message messages[] = {{"user", "Hi"}};
  const ChatOptions options = {
      .tools = {{"f", "", R"({"properties": {"s": {"type": "string"}, "n": {"type": "array"}}})"}},
      .reply_format = input.substr(0, line_end),
      .reasoning_format = static_cast<ReasoningFormat>(size % 3)};
  Prompt prompt;
  try {
    prompt = formatter.prepare(messages, options, {.seed = 1});
  } catch (const Error&) {
    return 0;
  }
  const std::vector<Token> tokens =
      tokenizer.encode(input.substr(line_end), {.add_special = false});
  const Reply reply = parse(prompt, tokenizer, tokens, SIZE_MAX);
  if (reply != parse(prompt, tokenizer, tokens, 1)) std::abort();
  if (!is_utf8(reply.content) || !is_utf8(reply.reasoning_content)) std::abort();
  return 0;
}

}  // namespace lockstep::chat
