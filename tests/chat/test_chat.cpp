#include "test_chat.h"

#include <sstream>

#include "chat/reply/writer.h"

namespace lockstep::chat {
namespace {

std::vector<std::string> words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

tokenizer::Tokenizer tokenizer_with(Tags tags) {
  testing::TokenizerPieces pieces = {.control = words("</s> <s> <|im_start|> <|im_end|>"),
                                     .bos = "<s>"};
  if (tags == Tags::as_text) return testing::make_tokenizer(pieces);
  pieces.user_defined = words(
      "<think> </think> <tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value> "
      "｜DSML｜ <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> "
      "<｜tool▁call▁end｜> "
      "<｜tool▁sep｜> <|\"|> <|tool_call> <tool_call|> ]<]minimax[>[");
  for (const std::string& tag : words(
           "<|channel|> <|message|> <|start|> <|end|> <|constrain|> <|python_tag|> [TOOL_CALLS] "
           "[ARGS] [CALL_ID] <|tool_call_start|> <|tool_call_end|> <|START_ACTION|> <|END_ACTION|> "
           "<|START_RESPONSE|> <|END_RESPONSE|> <|tool_call_begin|> <|tool_call|> "
           "<|eom|> <|message_model|> <|content_thinking|> <|content_text|> <|end_message|> "
           "<|content_invoke_tool_json|> <|open|> <|sep|> <|close|> <|role_sep|> "
           "<|message_sep|>")) {
    pieces.control.push_back(tag);
  }
  return testing::make_tokenizer(pieces);
}

void add(const ReplyDelta& delta, Reply& reply) {
  reply.content += delta.content;
  reply.reasoning_content += delta.reasoning_content;
  for (const ToolCallDelta& call : delta.tool_calls) {
    EXPECT_EQ(call.id.empty(), call.index < reply.tool_calls.size());
    if (!call.id.empty()) reply.tool_calls.push_back({call.id, call.name, ""});
    reply.tool_calls.at(call.index).arguments += call.arguments;
  }
}

}  // namespace

TestChat::TestChat(std::string_view source, Tags tags) : TestChat(source, tokenizer_with(tags)) {}

TestChat::TestChat(std::string_view source, tokenizer::Tokenizer vocabulary)
    : tokenizer(std::move(vocabulary)), formatter(tokenizer, source), compiler(tokenizer) {}

Prompt TestChat::prepare(const std::vector<Message>& messages, const ChatOptions& options,
                         Params params) const {
  params.seed = 1;
  return formatter.prepare(messages, options, std::move(params));
}

std::vector<Token> TestChat::tokens(std::string_view output) const {
  std::vector<Token> result;
  std::istringstream stream{std::string(output)};
  bool spelled = false;
  for (std::string part; std::getline(stream, part, kSpelled); spelled = !spelled) {
    const std::vector<Token> tokens = spelled ? tokenizer.encode_continuation(part)
                                              : tokenizer.encode(part, {.add_special = false});
    result.insert(result.end(), tokens.begin(), tokens.end());
  }
  return result;
}

bool TestChat::accepts(const Prompt& prompt, std::string_view output) const {
  const std::unique_ptr<Constraint> constraint = compiler.for_request(prompt.params);
  if (!constraint) return true;
  for (const Token token : tokens(output)) {
    if (!constraint->allows(token)) return false;
    constraint->accept(token);
  }
  return constraint->can_end();
}

Output TestChat::render(std::span<const Token> tokens) const {
  Output output;
  for (const Token token : tokens) {
    const std::string_view piece = tokenizer.piece(token);
    if (tokenizer.kind(token) != tokenizer::TokenKind::byte) {
      output.markers.push_back({token, output.text.size(), piece.size()});
    }
    output.text += piece;
  }
  return output;
}

Reply TestChat::parse(const Prompt& prompt, std::span<const Token> output,
                      StopReason reason) const {
  ReplyParser whole(prompt.syntax);
  const Output all = render(output);
  whole.push(all.text, all.markers);
  whole.finish(reason);

  ReplyParser streamed(prompt.syntax);
  Reply sum = streamed.reply();
  for (const Token& token : output) {
    const Output one = render({&token, 1});
    add(streamed.push(one.text, one.markers), sum);
  }
  add(streamed.finish(reason), sum);
  EXPECT_TRUE(sum == whole.reply()) << all.text;
  EXPECT_TRUE(streamed.reply() == whole.reply()) << all.text;
  return whole.reply();
}

nlohmann::json calls_of(const std::vector<ToolCall>& calls) {
  nlohmann::json list = nlohmann::json::array();
  for (const ToolCall& call : calls) {
    list.push_back({{call.name, nlohmann::json::parse(call.arguments)}});
  }
  return list;
}

std::span<const ToolCall> calls_for(const ReplyFormat& format) {
  return std::span(kCalls).first(format.parallel ? 2 : 1);
}

std::string first_calls(const ReplyFormat& format, std::span<const ToolCall> calls) {
  const CallSpelling& usual = format.spellings.front();
  const std::size_t optional = usual.untagged ? opener_prefix(usual.call.front()).size() : 0;
  return write_calls(format, calls).str().substr(optional);
}

void expect_calls(const TestChat& chat, const Prompt& prompt, std::string_view output,
                  std::span<const ToolCall> calls, std::string_view content) {
  SCOPED_TRACE(output);
  EXPECT_TRUE(chat.accepts(prompt, output));
  const Reply reply = chat.parse(prompt, output);
  EXPECT_EQ(calls_of(reply.tool_calls), calls_of({calls.begin(), calls.end()}));
  EXPECT_EQ(reply.content, content);
}

}  // namespace lockstep::chat
