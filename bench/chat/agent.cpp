// Times what an agent's turn costs before the model starts: the template, the tokenizer and the
// grammar, up to the first mask. The conversation has 100 tools and grows for 30 turns.
//
//   bench_agent TOKENIZER [TEMPLATE...]
//
// TOKENIZER is a Hugging Face folder. Each TEMPLATE is a Jinja file; the default is the folder's.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/prompt/formatter.h"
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

/// A call and its result, or at every fifth turn an answer and the user's next request.
void add_turn(int turn, const ChatOptions& options, std::vector<Message>& messages) {
  if (turn % 5 == 4) {
    messages.push_back({"assistant", prose(300), prose(300)});
    messages.push_back({"user", prose(200)});
    return;
  }
  const ToolCall call = {fmt::format("call{:05}", turn), options.tools[turn].name,
                         dump_json({{"path", prose(20)}, {"order", "newest"}})};
  messages.push_back({"assistant", "", prose(300), {call}});
  messages.push_back({.role = "tool", .content = prose(2000), .tool_call_id = call.id});
}

void time_conversation(const tokenizer::Tokenizer& tokenizer, const std::string& name,
                       std::optional<std::string_view> source) {
  const chat::Formatter formatter(tokenizer, source);
  const grammar::Compiler compiler(tokenizer);
  ChatOptions options;
  for (int i = 0; i < kTools; ++i) options.tools.push_back(make_tool(i));
  std::vector<Message> messages = {{"system", prose(8000)}, {"user", prose(200)}};
  std::vector<std::uint64_t> mask((tokenizer.size() + 63) / 64);
  std::vector<double> times;
  std::size_t tokens = 0;
  for (int turn = 0; turn < kTurns; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    const chat::Prompt prompt = formatter.prepare(messages, options, {}, nullptr, "");
    dump_json(chat::to_json(prompt.layout));  // The engine saves this with each request.
    compiler.for_request(prompt.params)->fill_mask(mask);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count());
    tokens = prompt.tokens.size();
    add_turn(turn, options, messages);
  }
  std::sort(times.begin() + 1, times.end());
  std::cout << fmt::format(
      "{}: first turn {:.1f} ms, then median {:.1f} ms and most {:.1f} ms; "
      "{} tokens at the end\n",
      name, times.front(), times[kTurns / 2], times.back(), tokens);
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
