#include "protocol/history/response_items.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "protocol/history/openai_messages.h"
#include "protocol/request.h"
#include "protocol/text_input.h"

namespace lockstep::protocol {
namespace {

/// References let a short request stand for a long input.
constexpr std::size_t kMaxReferencedBytes = std::size_t{32} << 20;

/// Finds the items that a request names by their ids.
class StoredItems {
 public:
  explicit StoredItems(const ResponseStore& store) : store_(store) {}

  Json find(const std::string& id) {
    const std::size_t begin = id.find('_');
    const std::string response =
        "resp" + id.substr(std::min(begin, id.size()), id.rfind('_') - begin);
    auto [found, is_new] = outputs_.try_emplace(response);
    if (is_new) found->second = parse_json(store_.items(response).output, "the stored output");
    for (const Json& item : found->second) {
      if (item["id"] != id) continue;
      bytes_ += dump_json(item).size();
      if (bytes_ <= kMaxReferencedBytes) return item;
      fail(ErrorKind::limit_exceeded, "the items referred to come to more than {} MiB",
           kMaxReferencedBytes >> 20);
    }
    fail(ErrorKind::not_found, "there is no item '{:.100}'", id);
  }

 private:
  const ResponseStore& store_;
  std::map<std::string, Json> outputs_;
  std::size_t bytes_ = 0;
};

/// The type of an item, which messages and references may leave out.
std::string item_type(const JsonReader& item) {
  item.object();
  if (!item["type"].text_or().empty()) return item["type"].text();
  return item["id"] && !item["role"] ? "item_reference" : "message";
}

/// The ids of Lockstep's items are like "msg_<call>_0", and those of OpenAI's like "msg_<digits>".
bool refers_to_own_item(const JsonReader& item) {
  return item_type(item) == "item_reference" && std::ranges::count(item["id"].text(), '_') == 2;
}

class ItemReader {
 public:
  explicit ItemReader(ToolSet& tools) : tools_(tools) {}

  void add(const JsonReader& item) {
    const std::string type = item_type(item);
    if (type == "message") {
      const std::string& role = item["role"].text();
      const bool is_empty_turn = role == "assistant" && !item["content"];
      add_message(role, is_empty_turn ? ContentParts() : read_openai_content(item["content"]));
    } else if (type == "reasoning") {
      add_reasoning(item);
    } else if (type == "function_call" || type == "tool_search_call") {
      add_call(item, arguments_text(item["arguments"]));
    } else if (type == "custom_tool_call") {
      add_call(item, text_input_arguments(arguments_text(item["input"])));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      add_result(item, read_openai_result(item["output"]));
    } else if (type == "tool_search_output") {
      add_result(item,
                 {fmt::format("Tools that you can now call: {}", define_tools(item["tools"]))});
    } else if (type == "additional_tools") {
      define_tools(item["tools"]);
    } else if (type == "configuration_update") {
      update_configuration(item);
    } else if (type == "current_time_reminder") {
      history.add_aside("The time is now " + item["current_time"].text());
    } else if (type.ends_with("_call") || type == "program") {
      add_provider_call(item, type);
    } else if (type.ends_with("_output")) {
      add_provider_output(item, type);
    } else {
      history.add_aside(unreadable(item, type == "compaction"
                                             ? "another provider's compaction of earlier turns"
                                             : fmt::format("an item of the type '{:.60}'", type)));
    }
  }

  void add_message(const std::string& role, const ContentParts& parts) {
    if (role == "assistant") {
      history.extend_assistant(parts);
      return;
    }
    const Message& added = history.add(role, parts);
    // Many templates take one system message, and agents send instructions and then a developer's.
    std::vector<Message>& messages = history.messages();
    const auto instructs = [](const Message& message) {
      return (message.role == "system" || message.role == "developer") &&
             message.attachments.empty();
    };
    if (messages.size() != 2 || !std::ranges::all_of(messages, instructs)) return;
    std::string& text = messages.front().content;
    text += (text.empty() ? "" : "\n\n") + added.content;
    messages.pop_back();
  }

  History history;
  Json settings = Json::object();

 private:
  void add_reasoning(const JsonReader& item) {
    const JsonReader parts = item[item["content"]->empty() ? "summary" : "content"];
    if (parts->empty()) {
      if (item["encrypted_content"]) history.warn(item, "leaving out encrypted reasoning");
      return;
    }
    ContentParts read = read_openai_content(parts);
    for (ContentPart& part : read) {
      if (const auto* text = std::get_if<std::string>(&part)) part = Thinking{*text};
    }
    history.extend_assistant(read);
  }

  void add_call(const JsonReader& item, std::string arguments) {
    const bool is_search = item["type"].json() == "tool_search_call";
    const std::string name = is_search ? ToolSet::kSearchName : item["name"].text();
    history.extend_assistant().tool_calls.push_back(
        {item["call_id"].text_or(), tools_.shown_name(item["namespace"].text_or(), name),
         std::move(arguments)});
  }

  void add_result(const JsonReader& item, const ContentParts& parts) {
    // The output of local_shell, and a call that the provider ran, have only an `id`.
    const std::string id = item["call_id"].text_or(item["id"].text_or());
    history.add("tool", parts).tool_call_id = id;
  }

  /// A call to one of OpenAI's own tools is shown as a call to a function of that name. If OpenAI
  /// ran it, the item has no `call_id` and holds the result too.
  void add_provider_call(const JsonReader& item, const std::string& type) {
    history.warn(item,
                 fmt::format("showing an item of the type '{:.60}' as a function call", type));
    const std::string id = item["call_id"].text_or(item["id"].text_or());
    const std::string name = item["name"].text_or(type.substr(0, type.rfind("_call")));
    ContentParts result;
    for (const char* field : {"results", "outputs", "output", "error"}) {
      if (item[field]) result.push_back(provider_result(item[field]));
    }
    if (item["result"]) result.emplace_back(unreadable(item["result"], "a generated image"));
    if (result.empty()) result.emplace_back(unreadable(item, "the result of a provider's tool"));
    item.ignore({"status", "caller", "execution", "fingerprint", "pending_safety_checks"});
    history.extend_assistant().tool_calls.push_back(
        {id, name,
         item["arguments"] ? arguments_text(item["arguments"]) : dump_json(item.unread())});
    if (!item["call_id"]) add_result(item, result);
  }

  void add_provider_output(const JsonReader& item, const std::string& type) {
    history.warn(item,
                 fmt::format("showing an item of the type '{:.60}' as a tool's result", type));
    const JsonReader output = item["output"] ? item["output"] : item["result"];
    if (type == "computer_call_output") {
      add_result(item, read_openai_result({Json::array({output.json()}), output.path()}));
    } else if (type == "video_read_call_output" && output->is_object()) {
      add_result(item, {unreadable(output, "a video")});
    } else {
      add_result(item, {provider_result(output ? output : item["status"])});
    }
  }

  /// Returns the model's names for them, as a list in a sentence.
  std::string define_tools(const JsonReader& list) {
    std::vector<std::string> names;
    if (!list) return "none";
    list.each([&](const JsonReader& tool) {
      for (std::string& name : tools_.define(tool)) names.push_back(std::move(name));
    });
    return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
  }

  void update_configuration(const JsonReader& item) {
    forward(item["reasoning"]["effort"], settings, "reasoning_effort");
    forward(item["text"]["format"], settings, "response_format");
    const JsonReader update = item["tools"];
    if (update["replace"]) tools_.disable_all();
    if (update["remove"]) {
      update["remove"].each([&](const JsonReader& tool) { tools_.enable(tool, false); });
    }
    const JsonReader entries = update["replace"] ? update["replace"] : update["add"];
    if (!entries) return;
    entries.each([&](const JsonReader& entry) {
      if (entry["reference"]) return tools_.enable(entry["reference"], true);
      tools_.define(entry["definition"]);
    });
  }

  ToolSet& tools_;
};

}  // namespace

ResponseInput read_response_input(const ResponseStore& store, const JsonReader& body,
                                  ToolSet& tools) {
  ItemReader reader(tools);
  if (const std::string instructions = body["instructions"].text_or(); !instructions.empty()) {
    reader.add_message("system", {instructions});
  }
  Json items = Json::array();
  const auto add = [&](const JsonReader& item) {
    reader.add(item);
    items.push_back(item.json());
  };
  const JsonReader previous = body["previous_response_id"];
  if (previous) {
    const ResponseStore::Items stored = store.items(previous.text());
    JsonReader::parse(stored.input, "the stored input").each(add);
    JsonReader::parse(stored.output, "the stored output").each(add);
  }
  const JsonReader input = body["input"];
  if (input->is_string()) {
    add({Json{{"role", "user"}, {"content", input.json()}}, "input"});
  } else if (input || !previous) {
    StoredItems stored(store);
    input.each([&](const JsonReader& item) {
      add(refers_to_own_item(item) ? JsonReader(stored.find(item["id"].text()), item.path())
                                   : item);
    });
  }
  return {reader.history.finish(), std::move(items), std::move(reader.settings)};
}

}  // namespace lockstep::protocol
