// No conversation gets stuck: whatever a route returns, cut at any token, is accepted as history by
// every route, under every template.
//
// Each template's parser reads a reply that is cut after each of its tokens. The routes' own
// writers and readers then carry that reply out and back in, and the template renders what arrives.

#include <iostream>
#include <map>
#include <set>

#include "chat/reply/layout.h"
#include "protocol/ollama/routes.h"
#include "protocol/response_store.h"
#include "protocol/routes.h"
#include "support/public_templates.h"
#include "test_chat.h"

namespace lockstep::chat {
namespace {

const std::vector<Tool> kHistoryTools = {
    {"box__add", "Adds.", R"({"type": "object", "properties": {"n": {"type": "integer"}}})"},
    {.name = "note", .description = "Notes.", .text_input = TextInput{}}};
const std::vector<ToolCall> kHistoryCalls = {{"call00001", "box__add", R"({"n":12})"},
                                             {"call00002", "note", R"({"input":"a\"b"})"}};

/// A route as a client sees it. The last three are what it takes to move a history between routes.
struct ClientRoute {
  protocol::GenerationRequest (*read)(const protocol::CallContext&, const JsonReader&);
  const char* history_field;
  const char* tools;
  /// The items of a response that a client sends back as they are.
  Json (*turn_of)(const Json& response);
  Message (*to_message)(const Json& turn);
  Json (*to_turn)(const Message& message);
  Json (*result_of)(const ToolCall& call);
};

Message plain_message(const Json& message) {
  return std::get<Conversation>(
             Request::from_json(dump_json({{"messages", Json::array({message})}})).prompt)
      .messages.at(0);
}

/// A client that holds arguments as an object keeps those that do not parse as a text.
Json object_or_text(const std::string& arguments) {
  return Json::accept(arguments) ? Json::parse(arguments) : Json(arguments);
}

const ClientRoute kChatRoute = {
    protocol::read_chat_completion,
    "messages",
    R"([{"type": "function", "function": {"name": "box__add"}},
        {"type": "custom", "custom": {"name": "note"}}])",
    [](const Json& response) { return Json::array({response["choices"][0]["message"]}); },
    [](const Json& turn) { return plain_message(turn[0]); },
    [](const Message& message) {
      Json json = {{"role", "assistant"},
                   {"content", message.content},
                   {"reasoning_content", message.reasoning_content}};
      for (const auto& [id, name, arguments] : message.tool_calls) {
        json["tool_calls"].push_back(
            {{"id", id}, {"function", {{"name", name}, {"arguments", arguments}}}});
      }
      return Json::array({json});
    },
    [](const ToolCall& call) {
      return Json{{"role", "tool"}, {"tool_call_id", call.id}, {"content", "Result"}};
    }};

const ClientRoute kResponsesRoute = {
    protocol::read_responses_request,
    "input",
    R"([{"type": "namespace", "name": "box", "tools": [{"type": "function", "name": "add"}]},
        {"type": "custom", "name": "note"}])",
    [](const Json& response) { return response["output"]; },
    [](const Json& turn) {
      Message message = {.role = "assistant"};
      for (const Json& item : turn) {
        if (item["type"] == "message") message.content += item["content"][0].value("text", "");
        if (item["type"] == "reasoning") message.reasoning_content = item["content"][0]["text"];
        if (!item.contains("call_id")) continue;
        message.tool_calls.push_back(
            {item["call_id"], item["name"], item.value("arguments", item.value("input", ""))});
      }
      return message;
    },
    [](const Message& message) {
      const Json thought = {{"type", "reasoning_text"}, {"text", message.reasoning_content}};
      Json items = Json::array({{{"type", "reasoning"}, {"content", Json::array({thought})}},
                                {{"role", "assistant"}, {"content", message.content}}});
      for (const auto& [id, name, arguments] : message.tool_calls) {
        items.push_back(
            {{"type", "function_call"}, {"call_id", id}, {"name", name}, {"arguments", arguments}});
      }
      return items;
    },
    [](const ToolCall& call) {
      const char* type = call.name == "note" ? "custom_tool_call_output" : "function_call_output";
      return Json{{"type", type}, {"call_id", call.id}, {"output", "Result"}};
    }};

const ClientRoute kAnthropicRoute = {
    protocol::read_anthropic_request,
    "messages",
    R"([{"name": "box__add", "input_schema": {}}, {"name": "note", "input_schema": {}}])",
    [](const Json& response) {
      return Json::array({{{"role", "assistant"}, {"content", response["content"]}}});
    },
    [](const Json& turn) {
      Message message = {.role = "assistant"};
      for (const Json& block : turn[0]["content"]) {
        message.content += block.value("text", "");
        message.reasoning_content += block.value("thinking", "");
        if (block["type"] != "tool_use") continue;
        message.tool_calls.push_back({block["id"], block["name"], dump_json(block["input"])});
      }
      return message;
    },
    [](const Message& message) {
      Json blocks = Json::array({{{"type", "thinking"}, {"thinking", message.reasoning_content}},
                                 {{"type", "text"}, {"text", message.content}}});
      for (const auto& [id, name, arguments] : message.tool_calls) {
        blocks.push_back({{"type", "tool_use"},
                          {"id", id},
                          {"name", name},
                          {"input", object_or_text(arguments)}});
      }
      return Json::array({{{"role", "assistant"}, {"content", blocks}}});
    },
    [](const ToolCall& call) {
      const Json result = {
          {"type", "tool_result"}, {"tool_use_id", call.id}, {"content", "Result"}};
      return Json{{"role", "user"}, {"content", Json::array({result})}};
    }};

const ClientRoute kOllamaRoute = {
    protocol::read_ollama_chat,
    "messages",
    R"([{"function": {"name": "box__add"}}, {"function": {"name": "note"}}])",
    [](const Json& response) { return Json::array({response["message"]}); },
    [](const Json& turn) {
      Message message = plain_message(turn[0]);
      message.reasoning_content = turn[0].value("thinking", "");
      return message;
    },
    [](const Message& message) {
      Json json = {{"role", "assistant"},
                   {"content", message.content},
                   {"thinking", message.reasoning_content}};
      for (const ToolCall& call : message.tool_calls) {
        json["tool_calls"].push_back(
            {{"function", {{"name", call.name}, {"arguments", object_or_text(call.arguments)}}}});
      }
      return Json::array({json});
    },
    [](const ToolCall& call) {
      return Json{{"role", "tool"}, {"tool_name", call.name}, {"content", "Result"}};
    }};

const ClientRoute* const kClientRoutes[] = {&kChatRoute, &kResponsesRoute, &kAnthropicRoute,
                                            &kOllamaRoute};

std::string describe(const Message& message) {
  Json json = Json::array({message.role, message.content, message.reasoning_content});
  for (const ToolCall& call : message.tool_calls) json.push_back({call.name, call.arguments});
  return dump_json(json);
}

/// The same, but with one mark for all the arguments that are cut short.
std::string describe_without_cut_arguments(std::vector<Message> messages) {
  std::string text;
  for (Message& message : messages) {
    for (ToolCall& call : message.tool_calls) {
      if (!call.arguments.empty() && !Json::accept(call.arguments)) call.arguments = "cut";
    }
    text += describe(message);
  }
  return text;
}

/// Conversations by their description, so that each is rendered once.
using Conversations = std::map<std::string, std::vector<Message>>;

/// Carries replies out through each route, and back in through each.
class RoundTrips {
 public:
  const Conversations& of(const Message& reply) {
    const auto [found, is_new] = known_.try_emplace(describe(reply));
    if (!is_new) return found->second;
    for (const ClientRoute* from : kClientRoutes) {
      const Json turn = from->turn_of(respond(*from, reply));
      const Message message = from->to_message(turn);
      EXPECT_EQ(message.content, reply.content);
      EXPECT_EQ(message.reasoning_content, reply.reasoning_content);
      // Ollama has no way to give a call that is cut short.
      if (from != &kOllamaRoute) {
        EXPECT_EQ(message.tool_calls.size(), reply.tool_calls.size());
      }
      for (const ClientRoute* to : kClientRoutes) {
        go_on(*to, to == from ? turn : to->to_turn(message), message.tool_calls, found->second);
      }
    }
    return found->second;
  }

 private:
  protocol::GenerationRequest read(const ClientRoute& route, const Json& later) const {
    Json history = Json::array({{{"role", "user"}, {"content", "Question"}}});
    history.insert(history.end(), later.begin(), later.end());
    const Json body = {
        {route.history_field, history}, {"stream", false}, {"tools", Json::parse(route.tools)}};
    return route.read(call_, JsonReader(body, "the request"));
  }

  /// The writers take the reply from the chunks, and only its ending from the generation.
  Json respond(const ClientRoute& route, const Message& reply) const {
    const auto response = read(route, Json::array()).response;
    response->add_generation(cut_short_);
    response->begin();
    Chunk chunk;
    chunk.kind = Event::Kind::finished;
    chunk.delta = {reply.reasoning_content, reply.content};
    for (const auto& [id, name, arguments] : reply.tool_calls) {
      chunk.delta.tool_calls.push_back({0, id, name, arguments});
    }
    response->add(chunk);
    return Json::parse(response->finish().str());
  }

  /// A client asks for the rest of the turn, or has its user speak, or answers the calls.
  void go_on(const ClientRoute& route, const Json& turn, std::span<const ToolCall> calls,
             Conversations& conversations) const {
    Json interrupted = turn;
    interrupted.push_back({{"role", "user"}, {"content", "Again"}});
    Json answered = turn;
    for (const ToolCall& call : calls) answered.push_back(route.result_of(call));
    for (const Json& later : {turn, interrupted, answered}) {
      auto messages = std::get<Conversation>(read(route, later).prompts.front()).messages;
      std::string key;
      for (const Message& message : messages) key += describe(message);
      conversations.emplace(key, std::move(messages));
    }
  }

  Engine engine_{{.model = testing::fixture("models/llama").string(), .threads = 1}};
  std::shared_ptr<const Generation> cut_short_ = std::make_shared<Generation>(
      engine_.generate(std::string("a"), {.n_predict = 1, .ignore_eos = true}));
  options::ServiceOptions options_;
  protocol::ResponseStore store_{0};
  protocol::CallContext call_ = {
      .options = options_,
      .repeatable = true,
      .responses = &store_,
      .model = std::make_shared<protocol::ServedModel>(protocol::ServedModel{
          .facts = engine_.info().facts, .tokenizer = engine_.tokenizer(), .engine = &engine_})};
  std::map<std::string, Conversations> known_;
};

/// Thinking, text and calls, as the model of this prompt would write them.
std::string whole_reply(const Prompt& prompt) {
  const Params& params = prompt.params;
  std::string text;
  if (!params.reasoning_budget_end_tags->empty()) {
    if (params.generation_prompt->empty()) text = *params.reasoning_budget_start_tag;
    text += "Hm" + params.reasoning_budget_end_tags->front();
  }
  const ReplyFormat format = format_from_text(prompt.layout.format);
  return text + "So\n" +
         first_calls(format, std::span(kHistoryCalls).last(calls_for(format).size()));
}

std::vector<Json> templates_for_histories() {
  std::vector<Json> templates = testing::public_templates();
  if (templates.empty())
    std::cout << "The public test data is absent; using our templates alone.\n";
  const std::string alternates =
      "{% for m in messages if m.role != 'system' %}{% if (m.role == 'user') != (loop.index0 is "
      "even) %}{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}";
  templates.push_back({{"name", "ChatML"}, {"template", kChatMl}});
  templates.push_back({{"name", "alternating"},
                       {"template", "{# </think> #}" + alternates + std::string(kChatMl)}});
  return templates;
}

TEST(History, EveryRouteTakesBackWhatAnyReturnedCutAtAnyToken) {
  RoundTrips round_trips;
  for (const Json& entry : templates_for_histories()) {
    SCOPED_TRACE(entry["name"].get<std::string>());
    const TestChat chat(entry["template"].get<std::string>());
    const Prompt prompt = chat.ask({.tools = kHistoryTools});
    const std::vector<Token> tokens = chat.tokens(whole_reply(prompt));

    Conversations conversations;
    Message reply = {.role = "assistant"};
    for (std::size_t size = 0; size <= tokens.size(); ++size) {
      ReplyParser parser(prompt.syntax);
      const Output start = chat.render(std::span(tokens).first(size));
      parser.push(start.text, start.markers);
      parser.finish(StopReason::token_limit);
      const Reply& cut = parser.reply();
      reply = {"assistant", cut.content, cut.reasoning_content, cut.tool_calls};
      const Conversations& more = round_trips.of(reply);
      conversations.insert(more.begin(), more.end());
    }
    ASSERT_FALSE(reply.tool_calls.empty()) << whole_reply(prompt);

    // Cut arguments become {} before any template sees them, so one template tries every cut.
    const bool tries_every_cut = entry["name"] == "ChatML";
    std::set<std::string> tried;
    std::set<std::string> errors;
    for (const auto& [description, messages] : conversations) {
      if (!tries_every_cut && !tried.insert(describe_without_cut_arguments(messages)).second) {
        continue;
      }
      try {
        // With a tenant, the formatter tokenizes each passage once.
        const std::string text =
            chat.formatter.prepare(messages, {.tools = kHistoryTools}, {.seed = 1}, nullptr, "")
                .text;
        const std::string& last = messages.back().content;
        if (messages.back().role == "assistant" || text.find(last) != std::string::npos) continue;
        fail(ErrorKind::invalid_argument, "the prompt lacks '{}'", last);
      } catch (const Error& error) {
        EXPECT_FALSE(errors.insert(error.what()).second) << error.what() << "\n" << description;
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::chat
