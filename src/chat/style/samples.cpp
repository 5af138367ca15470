// Builds the sample functions and calls, renders them, and parses them back.

#include "chat/style/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "chat/reply/graph.h"
#include "chat/reply/parser.h"
#include "chat/trial.h"

namespace lockstep::chat {
namespace {

constexpr std::string_view kSampleQuestion = "probe_question";

Json sample_arguments(Samples::Values values, std::size_t call) {
  const auto number = [&](std::size_t key) {
    return parse_json(Samples::kNumbers[call][key], "a sample");
  };
  Json first = number(0);
  Json second = number(1);
  if (values == Samples::Values::flat) first = Samples::kText;
  if (values == Samples::Values::flag) first = true;
  if (values == Samples::Values::nested) {
    first = "1 < 2";
    second = Json::array({true, Samples::kText});
  }
  return {{Samples::kKeys[0], std::move(first)}, {Samples::kKeys[1], std::move(second)}};
}

std::vector<Tool> sample_tools(Samples::Values values) {
  const Json arguments = sample_arguments(values, 0);
  Json schema = {{"type", "object"}, {"properties", Json::object()}, {"required", Json::array()}};
  for (const auto& argument : arguments.items()) {
    Json property = {{"type", argument.value().type_name()}, {"description", "A value."}};
    if (argument.value().is_array()) property["items"] = Json::object();
    schema["properties"][argument.key()] = std::move(property);
    schema["required"].push_back(argument.key());
  }
  std::vector<Tool> tools;
  for (const std::string_view name : Samples::kNames) {
    tools.push_back({std::string(name), "Does it.", dump_json(schema)});
  }
  return tools;
}

Message calling_turn(Samples::Values values, bool both) {
  Message turn = {.role = "assistant"};
  for (std::size_t i = 0; i < (both ? 2 : 1); ++i) {
    // Some templates print this text as it is, and their models have seen it with spaces.
    const Json arguments = sample_arguments(values, i);
    turn.tool_calls.push_back(
        {std::string(Samples::kIds[i]), std::string(Samples::kNames[i]),
         fmt::format(R"({{"{}": {}, "{}": {}}})", Samples::kKeys[0], dump_json(arguments.front()),
                     Samples::kKeys[1], dump_json(arguments.back()))});
  }
  return turn;
}

bool is_same_call(const ToolCall& left, const ToolCall& right) {
  return left.name == right.name &&
         try_parse_json(left.arguments) == try_parse_json(right.arguments);
}

}  // namespace

std::string Samples::generation_prompt() const { return reply({}); }

std::string Samples::answer(bool thinks) const {
  return reply({{"assistant", std::string(kAnswer), std::string(thinks ? kThought : "")}});
}

std::string Samples::calls(Values values, bool both) const {
  return reply({calling_turn(values, both)}, values);
}

std::string Samples::whole_exchange() const {
  const Message result = {.role = "tool", .content = "Done.", .tool_call_id = std::string(kIds[0])};
  return render({calling_turn(Values::flat, false), result}, Values::flat, true);
}

bool Samples::are_read_by(const ReplyFormat& format, Values values) const {
  const bool both = format.parallel && shows_both_calls();
  const std::vector<Tool> tools = sample_tools(values);
  // The header of the turn is read as content, and so is any thinking.
  ReplyPlan plan = {.format = format, .tools = tools};
  plan.format.reasoning.reset();
  plan.format.forget_habits();
  ReplyParser parser(std::make_shared<ReplyRules>(plan));
  parser.push(calls(values, both), {});
  parser.finish();
  return std::ranges::equal(parser.reply().tool_calls, calling_turn(values, both).tool_calls,
                            is_same_call);
}

std::string Samples::render(std::vector<Message> turns, Values values,
                            bool add_generation_prompt) const {
  turns.insert(turns.begin(), {"user", std::string(kSampleQuestion)});
  return chat_.try_render({turns, sample_tools(values), add_generation_prompt, variables_},
                          chat_.dialect());
}

std::string Samples::reply(std::vector<Message> turns, Values values) const {
  const bool add_generation_prompt = turns.empty();
  const std::string text = render(std::move(turns), values, add_generation_prompt);
  const std::size_t question = text.rfind(kSampleQuestion);
  return question == std::string::npos ? "" : text.substr(question + kSampleQuestion.size());
}

}  // namespace lockstep::chat
