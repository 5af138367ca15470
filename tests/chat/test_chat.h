#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/prompt/formatter.h"
#include "grammar/compiler.h"
#include "support/errors.h"
#include "support/tokenizers.h"

namespace lockstep::chat {

constexpr std::string_view kChatMl =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

constexpr std::string_view kOpensThinking = "{# </think> #}{{ messages[-1].content }}<think>\n\n";

inline const std::vector<Tool> kTools = {
    {"ping", "Pings.", ""}, {"add", "Adds.", R"({"type": "object", "required": ["text"],
        "$defs": {"count": {"type": "integer"}, "code": {"type": "string"}}, "properties": {
        "text": {"type": "string", "description": "Words."},
        "n": {"type": "integer", "description": "Count."},
        "exact": {"type": "boolean", "description": "Flag."},
        "unit": {"type": "string", "enum": ["C", "7"], "description": "Scale."},
        "list": {"type": "array", "items": {"type": ["number", "string"]}, "description": "Items."},
        "more": {"type": "object", "properties": {"k": {"type": "null"}}, "description": "Nest."}}})"}};

inline const std::vector<ToolCall> kCalls = {
    {"a1b2c3d4e", "add",
     R"({"n": -12, "text": "  Łódź \"1\" \\ 'x'\n\t<b>, }", "exact": true, "unit": "7",)"
     R"( "list": [1.5, "]</parameter>"], "more": {"k": null}})"},
    {"f5g6h7i8j", "ping", "{}"}};

/// How a vocabulary holds the tags of the formats.
enum class Tags { as_text, as_tokens };

/// In an output, the text after this mark is made of ordinary tokens whatever it spells, up to the
/// next mark.
constexpr char kSpelled = '~';

/// A formatter and a grammar compiler for a vocabulary of bytes and tags.
class TestChat {
 public:
  explicit TestChat(std::string_view source, Tags tags = Tags::as_tokens);
  TestChat(std::string_view source, tokenizer::Tokenizer vocabulary);

  Prompt prepare(const std::vector<Message>& messages, const ChatOptions& options = {},
                 Params params = {}) const;

  /// The prompt for one short question.
  Prompt ask(const ChatOptions& options = {}, const Params& params = {}) const {
    return prepare({{"user", "Question?"}}, options, params);
  }

  std::vector<Token> tokens(std::string_view output) const;

  /// Whether the prompt's grammar lets the model write exactly this and stop.
  bool accepts(const Prompt& prompt, std::string_view output) const;

  /// Also checks that one token at a time gives the same reply, and deltas that add up to it.
  Reply parse(const Prompt& prompt, std::span<const Token> output,
              StopReason reason = StopReason::end_token) const;
  Reply parse(const Prompt& prompt, std::string_view output) const {
    return parse(prompt, tokens(output));
  }

  /// The text and markers that the engine would stream.
  Output render(std::span<const Token> tokens) const;

  tokenizer::Tokenizer tokenizer;
  Formatter formatter;
  grammar::Compiler compiler;
};

/// Each call as its name and its arguments, so that the order of keys does not count.
nlohmann::json calls_of(const std::vector<ToolCall>& calls);

/// As many of kCalls as one reply of the format may hold.
std::span<const ToolCall> calls_for(const ReplyFormat& format);

/// Calls as the model writes them in a reply that has no other call before them.
std::string first_calls(const ReplyFormat& format, std::span<const ToolCall> calls);

/// Checks that the grammar accepts the output, and that it parses to these calls and this content.
void expect_calls(const TestChat& chat, const Prompt& prompt, std::string_view output,
                  std::span<const ToolCall> calls, std::string_view content = "");

}  // namespace lockstep::chat
