// A long conversation with many tools costs only its new tokens at each turn.

#include <fmt/format.h>

#include "lockstep/engine.h"
#include "support/files.h"
#include "test_chat.h"
#include "tokenizer/passage_cache.h"

namespace lockstep::chat {
namespace {

/// It spells a call with spaces of its own, and by default keeps all thinking. With `forgets` it
/// drops the thinking from before the user's latest words, as Qwen's templates do.
constexpr std::string_view kAgentTemplate =
    "<|im_start|>{% for t in tools %}{{ t.function.name }} {% endfor %}<|im_end|>"
    "{% set last = namespace(question=0) %}{% for m in messages %}{% if m.role == 'user' %}"
    "{% set last.question = loop.index %}{% endif %}{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role[0] }}"
    "{% if m.role == 'assistant' and (loop.index > last.question or not forgets) %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}<do>{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>a<think>{% endif "
    "%}";

class Agent : public ::testing::TestWithParam<std::tuple<const char*, bool>> {};
INSTANTIATE_TEST_SUITE_P(Chat, Agent,
                         ::testing::Combine(::testing::Values("llama", "qwen35", "granite-mamba"),
                                            ::testing::Bool()),
                         [](const auto& one) {
                           std::string name = std::get<0>(one.param);
                           std::erase(name, '-');
                           return name + (std::get<1>(one.param) ? "Forgetting" : "Keeping");
                         });

TEST_P(Agent, EvaluatesOnlyWhatHasChangedSinceTheLastTurn) {
  const auto [model, forgets] = GetParam();
  Engine engine({.model = testing::fixture(fmt::format("models/{}", model)).string(),
                 .context_length = 4096,
                 .chat_template = std::string(kAgentTemplate),
                 .threads = 1});
  ChatOptions options = {.chat_template_kwargs = dump_json({{"forgets", forgets}})};
  for (int i = 0; i < 100; ++i) {
    options.tools.push_back({fmt::format("f{}", i), "", R"({"const": {"n": 1}})"});
  }
  std::vector<Message> messages = {{"user", "Start."}};
  // The length of the prompt whose reply is the first thing that the next prompt may rewrite.
  int settled = 0;
  int at_question = 0;
  for (int turn = 0; turn < 30; ++turn) {
    SCOPED_TRACE(turn);
    const bool is_question = messages.back().role == "user";
    const bool answers = turn % 10 == 8;
    options.tool_choice = answers ? ToolChoice::none : ToolChoice::named;
    options.tool_name = options.tools[turn].name;
    Params params = {.n_predict = answers ? 20 : 100, .seed = turn};
    params.reasoning_budget_tokens = 4;
    Generation generation = engine.chat(messages, params, options);
    const Result& result = generation.result();
    const int length = static_cast<int>(result.prompt.size());
    if (is_question && forgets) settled = at_question;
    // The header of a reply, `a<think>`, comes after the last place where a message can start.
    EXPECT_LE(result.choices[0].timings.prompt_n, length - settled + 8);
    settled = length;
    if (is_question) at_question = length;

    if (turn == 29) {
      params.cache_prompt = false;
      EXPECT_EQ(result.prompt, engine.pin(Conversation{messages, options}, params).prompt);
      EXPECT_EQ(engine.chat(messages, params, options).result().choices[0].tokens,
                result.choices[0].tokens);
    }
    const Reply reply = generation.reply();
    messages.push_back({"assistant", reply.content, reply.reasoning_content, reply.tool_calls});
    if (reply.tool_calls.empty()) {
      messages.push_back({"user", "Go on."});
    } else {
      messages.push_back(
          {.role = "tool", .content = "Done.", .tool_call_id = reply.tool_calls[0].id});
    }
  }
}

TEST(Passages, GiveTheSameTokensFromTheCache) {
  // Here the start of a text gets a space, and the same passage after a tag gets none.
  tokenizer::Definition definition = testing::make_definition({.control = {"</s>"}});
  definition.pre_tokenizers.push_back({.type = tokenizer::PreTokenizer::Type::metaspace,
                                       .space = "_",
                                       .scheme = tokenizer::PrependScheme::first});
  const Formatter formatter(tokenizer::Tokenizer(std::move(definition)),
                            "{% for m in messages %}{{ m.content }}</s>{% endfor %}");
  const std::vector<Message> messages(3, {"user", std::string(100, 'a')});
  const std::vector<Token> expected = formatter.prepare(messages, {}).tokens;
  for (const char* tenant : {"", "", "other"}) {
    EXPECT_EQ(formatter.prepare(messages, {}, {}, nullptr, tenant).tokens, expected);
  }
}

TEST(Passages, AreFoundOnlyByTheirTenant) {
  const tokenizer::Tokenizer vocabulary = testing::make_tokenizer({.control = {"</s>"}});
  const std::string text(100, 'a');
  const tokenizer::TextSpan spans[] = {{text}};
  // A wrong entry shows who reads it.
  const std::vector<Token> planted = {1, 2, 3};
  tokenizer::PassageCache cache;
  cache.add(tokenizer::PassageCache::key_of("ab", text, true), planted);
  EXPECT_EQ(vocabulary.encode_spans(spans, nullptr, {&cache, "ab"}), planted);
  for (const char* tenant : {"", "a", "aba"}) {
    EXPECT_EQ(vocabulary.encode_spans(spans, nullptr, {&cache, tenant}),
              vocabulary.encode_spans(spans));
  }
}

}  // namespace
}  // namespace lockstep::chat
