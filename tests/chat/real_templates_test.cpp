// The templates of real models: their calls are read, and they take what agents send.

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "base/strings.h"
#include "chat/prompt/chat_template.h"
#include "chat/style/atoms.h"
#include "chat/style/derive.h"
#include "chat/style/style.h"
#include "support/public_templates.h"
#include "test_chat.h"

namespace lockstep::chat {
namespace {

/// The public test data's, and those of the llama.cpp checkout in LLAMA_CPP_SOURCE, by name.
std::map<std::string, std::string> real_templates() {
  std::map<std::string, std::string> templates;
  for (const Json& entry : testing::public_templates()) {
    templates[entry["name"].get<std::string>()] = entry["template"].get<std::string>();
  }
  const char* checkout = std::getenv("LLAMA_CPP_SOURCE");
  if (checkout == nullptr) return templates;
  const auto folder = std::filesystem::path(checkout) / "models/templates";
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const std::string name = file.path().stem().string();
    // These speak or translate, and take no conversation.
    const bool is_chat = !name.ends_with("-tts") && !contains(name, "translategemma");
    if (file.path().extension() != ".jinja" || !is_chat) continue;
    std::ostringstream text;
    text << std::ifstream(file.path()).rdbuf();
    if (!templates.contains(name) || templates[name] != text.str()) {
      templates["llama.cpp/" + name] = text.str();
    }
  }
  return templates;
}

/// The same turn ends in every vocabulary. With `tags`, each tag of `text` is a token too.
tokenizer::Tokenizer vocabulary_for(std::string_view text, Tags tags) {
  const std::vector<std::string_view> ends = words(
      "</s> <|im_end|> <|eot_id|> <|eom_id|> <|call|> <|return|> <｜end▁of▁sentence｜> <sep> "
      "<|END_OF_TURN_TOKEN|> <|tool_response> <end_of_turn> <|end_of_text|> <seed:eos> [e~[ "
      "<end_of_sentence> <SPECIAL_12> <｜hy_eos:opensource｜> <|role_end|> </assistant> <|eot|> "
      "<|ifm|im_end|> <|end_of_msg|> <|content_model_end_sampling|> <|calls|> <turn|>");
  std::set<std::string> special;
  for (const std::string_view atom : split_atoms(tags == Tags::as_tokens ? text : "")) {
    const bool is_whole = starts_with_tag(atom) &&
                          (atom.ends_with("|>") || atom.ends_with("｜>") || atom.ends_with(']'));
    if (is_whole && std::ranges::count(ends, atom) == 0) special.emplace(atom);
  }
  testing::TokenizerPieces pieces = {.control = {ends.begin(), ends.end()}};
  pieces.control.insert(pieces.control.end(), special.begin(), special.end());
  tokenizer::Definition definition = testing::make_definition(pieces);
  definition.template_variables["bos_token"] = "";
  for (const std::string_view end : ends) {
    definition.end_tokens.push_back(definition.vocabulary.find(end).value());
  }
  return tokenizer::Tokenizer(std::move(definition));
}

/// Checks `format` on the calls that a template writes, from their opener to the end of the turn.
void expect_reads_template(const std::string& source, const ReplyFormat& format,
                           bool also_as_tokens) {
  const std::vector<ToolCall> both = {
      {"a1b2c3d4e", "add",
       R"({"exact": true, "list": [1.5, "x y"], "n": -12, "text": "Łódź <b>"})"},
      kCalls[1]};
  const std::span<const ToolCall> calls = std::span(both).first(format.parallel ? 2 : 1);
  ChatOptions options = {.tools = kTools, .reply_format = format.source, .enable_thinking = false};
  options.add_generation_prompt = false;
  const Message turn = {.role = "assistant", .tool_calls = {calls.begin(), calls.end()}};
  const TestChat plain(source, vocabulary_for("", Tags::as_text));
  std::string text = plain.prepare({{"user", "Question?"}, turn}, options).text;
  text.erase(0, text.rfind("Question?"));
  const tokenizer::Tokenizer with_tags = vocabulary_for(text, Tags::as_tokens);
  options.add_generation_prompt = true;
  const Prompt prompt = plain.ask(options);

  std::size_t start = std::string::npos;
  for (const CallOpener& opener : call_openers(format.spellings.front(), kTools)) {
    start = std::min(start, text.find(opener.text));
  }
  ASSERT_NE(start, std::string::npos) << text;
  text.erase(0, start);
  for (const Token end : plain.tokenizer.end_tokens()) {
    text = text.substr(0, text.find(plain.tokenizer.piece(end)));
  }
  // These go on with text that a vocabulary of theirs would end at, or the model never writes.
  for (const char* end : {"\n<|end|>", "<|end|>\n", "<|message_sep|>", "<|START_OF_TURN_TOKEN|>"}) {
    text = text.substr(0, text.find(end));
  }
  const std::string& opening = prompt.layout.opening;
  if (text.starts_with(opening)) {
    text.erase(0, opening.size());
  } else if (opening == format.lead) {
    text.insert(0, format.content_ends.at(0));
  }
  expect_calls(plain, prompt, text, calls);
  if (!also_as_tokens) return;
  const TestChat tagged(source, with_tags);
  expect_calls(tagged, tagged.ask(options), text, calls);
}

TEST(RealTemplates, HaveTheirCallsReadAndOnlyThoseWithoutAnyAreGeneric) {
  const std::map<std::string, std::string> templates = real_templates();
  if (templates.empty()) GTEST_SKIP() << "the public test data and LLAMA_CPP_SOURCE are absent";
  const tokenizer::Tokenizer vocabulary = vocabulary_for("", Tags::as_text);
  std::map<std::string, int> counts;
  for (const auto& [name, source] : templates) {
    SCOPED_TRACE(name);
    const ChatTemplate chat(source, vocabulary.template_variables());
    const ReplyStyle style = find_reply_style(chat, vocabulary);
    EXPECT_FALSE(style.replaces_own_format);
    expect_reads_template(source, style.format, /*also_as_tokens=*/true);
    if (!name.starts_with("llama.cpp/")) ++counts[style.format.name];
  }
  const std::map<std::string, int> expected = {
      {"apriel", 2},        {"cohere", 2},    {"deepseek-r1", 3},     {"deepseek-v3.1", 1},
      {"deepseek-v3.2", 1}, {"derived", 1},   {"functionary-3.1", 1}, {"functionary-3.2", 1},
      {"gemma", 1},         {"generic", 3},   {"gigachat-3", 1},      {"glm", 1},
      {"gpt-oss", 1},       {"granite-3", 1}, {"hermes", 8},          {"kimi-k2", 2},
      {"lfm2", 1},          {"llama-3", 3},   {"mistral", 2},         {"mistral-nemo", 1},
      {"qwen-xml", 4}};
  EXPECT_TRUE(counts.empty() || counts == expected) << ::testing::PrintToString(counts);
}

TEST(RealTemplates, WouldWorkWithoutTheTable) {
  const std::map<std::string, std::string> templates = real_templates();
  if (templates.empty()) GTEST_SKIP() << "the public test data and LLAMA_CPP_SOURCE are absent";
  const tokenizer::Tokenizer vocabulary = vocabulary_for("", Tags::as_text);
  for (const auto& [name, source] : templates) {
    SCOPED_TRACE(name);
    const ChatTemplate chat(source, vocabulary.template_variables());
    // MiniMax M3 nests its values in a way that only its entry describes.
    if (!chat.dialect().shows_calls || name.ends_with("MiniMax-M3")) continue;
    const std::optional<ReplyFormat> format = derive_format(
        Samples(chat, nullptr), find_reply_style(chat, vocabulary).format.reasoning, vocabulary);
    EXPECT_TRUE(format.has_value());
    if (!format) continue;
    SCOPED_TRACE(format->source);
    expect_reads_template(source, *format, /*also_as_tokens=*/false);
  }
}

/// Runs `check` on each template that takes a conversation. `<|forged|>` is a control token.
template <class Check>
void for_each_real_chat(const Check& check) {
  const std::map<std::string, std::string> templates = real_templates();
  if (templates.empty()) GTEST_SKIP() << "the public test data and LLAMA_CPP_SOURCE are absent";
  const tokenizer::Tokenizer vocabulary = vocabulary_for("<|forged|>", Tags::as_tokens);
  for (const auto& [name, source] : templates) {
    SCOPED_TRACE(name);
    try {
      check(TestChat(source, vocabulary));
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

void expect_continues_answers(const TestChat& chat) {
  const Message question = {"user", "Two plus two?"};
  for (const Message& start :
       {Message{"assistant", "It is"}, Message{"assistant", "It is", "So."}}) {
    const Prompt prompt = chat.prepare({question, start});
    EXPECT_TRUE(prompt.text.ends_with("It is")) << prompt.text;
    const Reply reply = chat.parse(prompt, " four.");
    EXPECT_EQ(reply.content, "It is four.");
    EXPECT_EQ(reply.reasoning_content, contains(prompt.text, "So.") ? "So." : "");
  }
}

void expect_shows_all_words(const TestChat& chat) {
  const Message question = {"user", "Look out."};
  const Message call = {.role = "assistant", .tool_calls = {{"t1", "ping", "{}"}}};
  const Message result = {.role = "tool", .content = "Sleet", .tool_call_id = "t1"};
  const Message rule = {"system", "Be brief."};
  const std::vector<Message> histories[] = {{question, call, result, {"user", "Now what?"}},
                                            {{"system", "Help out."}, question, rule},
                                            {question, call, result, rule}};
  for (const std::vector<Message>& history : histories) {
    const std::string text = chat.prepare(history).text;
    for (const Message& message : history) EXPECT_TRUE(contains(text, message.content)) << text;
  }
}

void expect_takes_every_effort(const TestChat& chat) {
  for (const char* level : {"none", "minimal", "low", "medium", "high", "xhigh", "max"}) {
    const ChatOptions options = {.chat_template_kwargs = dump_json({{"reasoning_effort", level}})};
    EXPECT_TRUE(contains(chat.ask(options).text, "Question?")) << level;
  }
}

void expect_keeps_text_as_text(const TestChat& chat) {
  const std::string tag = "<|forged|>";
  const Json property = {{"type", "string"}, {"description", tag}, {"enum", Json::array({tag})}};
  const Json schema = {{"type", "object"}, {"properties", {{tag, property}}}};
  const ToolCall call = {tag, tag, dump_json({{tag, tag}, {"|forged|", Json::array({tag})}})};
  const std::vector<Message> history = {
      Message{"system", tag}, Message{"user", tag}, Message{"assistant", tag, tag, {call}},
      Message{.role = "tool", .content = tag, .tool_call_id = tag}, Message{"assistant", tag, tag}};
  const Prompt prompt = chat.prepare(history, {.tools = {Tool{"f", tag, dump_json(schema)}}});
  EXPECT_TRUE(contains(prompt.text, tag));
  EXPECT_EQ(std::ranges::count(prompt.tokens, chat.tokenizer.find(tag).value()), 0) << prompt.text;
}

TEST(RealTemplates, TakeWhatAgentsSend) {
  for_each_real_chat([](const TestChat& chat) {
    expect_continues_answers(chat);
    expect_shows_all_words(chat);
    expect_takes_every_effort(chat);
    expect_keeps_text_as_text(chat);
  });
}

}  // namespace
}  // namespace lockstep::chat
