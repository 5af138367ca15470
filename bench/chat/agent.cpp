// Times what an agent's turn costs beside the model: the template, the tokenizer and the grammar up
// to the first mask, and then the masks of a call. The conversation has 100 tools and 30 turns.
//
//   bench_agent TOKENIZER [TEMPLATE...]
//
// TOKENIZER is a Hugging Face folder. Each TEMPLATE is a Jinja file; the default is the folder's.
// Only a template whose turns end with tokens of that vocabulary gains from the cache of passages.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/prompt/formatter.h"
#include "chat/reply/known_formats.h"
#include "chat/reply/writer.h"
#include "grammar/compiler.h"

namespace lockstep {
namespace {

constexpr int kTools = 100;
constexpr int kTurns = 30;

/// About `bytes` of prose that no other call gives.
std::string prose(std::size_t bytes) {
  static int count = 0;
  std::string text;
  while (text.size() < bytes) {
    text += fmt::format("Entry {} is kept in the workspace until its owner archives it. ", ++count);
  }
  return text;
}

/// The size of a typical MCP server's tool.
Tool make_tool(int index) {
  const auto property = [](const char* type) {
    return Json{{"type", type}, {"description", prose(40)}};
  };
  Json properties = {{"path", property("string")},
                     {fmt::format("limit_{}", index), property("integer")},
                     {"order", property("string")},
                     {"labels", property("array")}};
  properties["order"]["enum"] = Json::array({"newest", "oldest", "largest"});
  properties["labels"]["items"] = {{"type", "string"}};
  const Json schema = {
      {"type", "object"}, {"properties", properties}, {"required", Json::array({"path"})}};
  return {fmt::format("workspace_tool_{}", index), prose(200), dump_json(schema)};
}

ToolCall make_call(int turn, const ChatOptions& options) {
  return {fmt::format("call{:05}", turn), options.tools[turn].name,
          dump_json({{"path", prose(20)}, {"order", "newest"}})};
}

/// The tokens with which the model would make this call, after closing any thinking.
std::vector<Token> reply_with(const ToolCall& call, const chat::ReplyLayout& layout,
                              const tokenizer::Tokenizer& tokenizer) {
  std::string text = chat::write_calls(chat::format_from_text(layout.format), {&call, 1}).str();
  if (layout.reasoning && layout.opening == layout.reasoning->start) {
    text.insert(0, layout.reasoning->end);
  } else if (text.starts_with(layout.opening)) {
    text.erase(0, layout.opening.size());
  }
  return tokenizer.encode(text, {.add_special = false});
}

/// The milliseconds that one piece of work takes in each turn.
class TurnTimes {
 public:
  template <class Work>
  void add(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    times_.push_back(time.count());
  }

  std::string summary() {
    std::sort(times_.begin() + 1, times_.end());
    return fmt::format("first turn {:.1f} ms, then median {:.1f} ms and most {:.1f} ms",
                       times_.front(), times_[times_.size() / 2], times_.back());
  }

 private:
  std::vector<double> times_;
};

void time_conversation(const tokenizer::Tokenizer& tokenizer, const std::string& name,
                       std::optional<std::string_view> source) {
  const chat::Formatter formatter(tokenizer, source);
  const grammar::Compiler compiler(tokenizer);
  compiler.regex("a");  // The index of the vocabulary is built once for a model.
  ChatOptions options;
  for (int i = 0; i < kTools; ++i) options.tools.push_back(make_tool(i));
  std::vector<Message> messages = {{"system", prose(8000)}, {"user", prose(200)}};
  std::vector<std::uint64_t> mask((tokenizer.size() + 63) / 64);
  TurnTimes before_model, masks;
  std::vector<Token> previous;
  std::ptrdiff_t most_new = 0;
  for (int turn = 0; turn < kTurns; ++turn) {
    chat::Prompt prompt;
    std::unique_ptr<Constraint> constraint;
    before_model.add([&] {
      prompt = formatter.prepare(messages, options, {}, nullptr, "");
      dump_json(chat::to_json(prompt.layout));  // The engine saves this with each request.
      constraint = compiler.for_request(prompt.params);
      constraint->fill_mask(mask);
    });
    const auto first_new = std::ranges::mismatch(prompt.tokens, previous).in1;
    if (turn > 0) most_new = std::max(most_new, prompt.tokens.end() - first_new);
    previous = prompt.tokens;

    // At every fifth turn the model answers, and the user asks again.
    if (turn % 5 == 4) {
      messages.push_back({"assistant", prose(300), prose(300)});
      messages.push_back({"user", prose(200)});
      continue;
    }
    const ToolCall call = make_call(turn, options);
    const std::vector<Token> reply = reply_with(call, prompt.layout, tokenizer);
    masks.add([&] {
      for (const Token token : reply) {
        constraint->accept(token);
        constraint->fill_mask(mask);
      }
    });
    messages.push_back({"assistant", "", prose(300), {call}});
    messages.push_back({.role = "tool", .content = prose(2000), .tool_call_id = call.id});
  }
  std::cout << fmt::format(
      "{}\n  template, tokens and grammar: {}\n  masks of a call: {}\n"
      "  {} tokens at the end, and at most {} in a turn that the last prompt lacks\n",
      name, before_model.summary(), masks.summary(), previous.size(), most_new);
}

}  // namespace
}  // namespace lockstep

int main(int count, char** given) try {
  using namespace lockstep;
  const std::vector<std::string> arguments(given + 1, given + count);
  if (arguments.empty()) {
    std::cerr << "usage: bench_agent TOKENIZER [TEMPLATE...]\n";
    return 2;
  }
  const auto vocabulary = tokenizer::Tokenizer::from_folder(arguments[0]);
  if (arguments.size() == 1) time_conversation(vocabulary, arguments[0], std::nullopt);
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    std::ostringstream source;
    if (!(source << std::ifstream(arguments[i]).rdbuf())) {
      std::cerr << "cannot read " << arguments[i] << '\n';
      return 1;
    }
    time_conversation(vocabulary, arguments[i], source.str());
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
