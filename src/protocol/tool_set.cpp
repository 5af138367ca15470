#include "protocol/tool_set.h"

#include "base/log.h"
#include "options/tools.h"

namespace lockstep::protocol {
namespace {

/// A switch looks through all the tools, so these bound the time that a history can take.
constexpr std::size_t kMaxKnownTools = 4096;
constexpr std::size_t kMaxToolSwitches = 4096;
/// Each of its tools repeats the name.
constexpr std::size_t kMaxNamespaceBytes = 256;

}  // namespace

bool ToolSet::is_offered(const JsonReader& tool) {
  const std::string type = tool["type"].text_or();
  return options::is_client_tool_type(type) || type == "namespace" ||
         (type == "tool_search" && tool["execution"].json() == "client");
}

void ToolSet::declare(const JsonReader& tool) { add(tool, false); }

std::vector<std::string> ToolSet::define(const JsonReader& tool) { return add(tool, true); }

std::vector<std::string> ToolSet::add(const JsonReader& tool, bool from_history) {
  const bool is_namespace = tool["type"].json() == "namespace";
  const std::string name_space = is_namespace ? tool["name"].text() : "";
  // A namespace's description can be long, so only its first tool carries it.
  std::string remark = is_namespace ? tool["description"].text_or() : "";
  if (!remark.empty()) remark = fmt::format("About the {} tools: {}", name_space, remark);
  std::vector<std::string> names;
  const auto add_member = [&](const JsonReader& member) {
    if (is_offered(member)) {
      names.push_back(add_one(member, name_space, std::exchange(remark, {}), from_history));
    } else if (from_history) {
      left_out_.insert(member["type"].text());
    } else {
      // The reader of `tools` warns of a provider's own, or refuses them.
      entries_.push_back({Json{{"type", member["type"].text()}}});
    }
  };
  is_namespace ? tool["tools"].each(add_member) : add_member(tool);
  return names;
}

std::string ToolSet::add_one(const JsonReader& tool, const std::string& name_space,
                             const std::string& remark, bool from_history) {
  const bool is_search = tool["type"].json() == "tool_search";
  Tool read;
  if (is_search) {
    read = {.name = kSearchName, .description = tool["description"].text_or()};
    if (tool["parameters"]) read.parameters = dump_json(tool["parameters"].object());
  } else {
    read = options::read_tool(tool);
  }
  read.name = shown_name(name_space, read.name);
  if (!remark.empty()) read.description += (read.description.empty() ? "" : "\n\n") + remark;
  using Kind = ToolIdentity::Kind;
  identities_[read.name].kind = is_search         ? Kind::search
                                : read.text_input ? Kind::custom
                                                  : Kind::function;
  const auto [place, is_new] = places_.try_emplace(read.name, entries_.size());
  Entry& entry = is_new || !from_history ? entries_.emplace_back() : entries_[place->second];
  entry = {options::tool_json(read)};
  return read.name;
}

void ToolSet::enable(const JsonReader& reference, bool enabled) {
  count_switch();
  for (const std::string& name : find(reference)) entries_[places_.at(name)].enabled = enabled;
}

void ToolSet::count_switch() {
  if (++switches_ <= kMaxToolSwitches) return;
  fail(ErrorKind::limit_exceeded, "the history switches tools on or off more than {} times",
       kMaxToolSwitches);
}

void ToolSet::disable_all() {
  count_switch();
  for (const auto& [name, place] : places_) entries_[place].enabled = false;
}

const std::string& ToolSet::shown_name(const std::string& name_space, const std::string& name) {
  if (name_space.size() > kMaxNamespaceBytes) {
    fail(ErrorKind::limit_exceeded, "a namespace's name has {} bytes; the limit is {}",
         name_space.size(), kMaxNamespaceBytes);
  }
  const auto [found, is_new] = shown_names_.try_emplace({name_space, name});
  std::string& shown = found->second;
  if (!is_new) return shown;
  if (shown_names_.size() > kMaxKnownTools) {
    fail(ErrorKind::limit_exceeded, "the request names more than {} tools", kMaxKnownTools);
  }
  const std::string joined =
      name_space + (name_space.empty() || name_space.ends_with('_') ? "" : "__") + name;
  shown = joined;
  for (int number = 2; identities_.contains(shown); ++number) {
    shown = fmt::format("{}_{}", joined, number);
  }
  identities_[shown] = {name, name_space};
  return shown;
}

ToolIdentity ToolSet::identity(const std::string& shown_name) const {
  const auto found = identities_.find(shown_name);
  return found != identities_.end() ? found->second : ToolIdentity{shown_name};
}

std::vector<std::string> ToolSet::find(const JsonReader& reference) const {
  const bool is_search = reference["type"].json() == "tool_search";
  const bool is_namespace = reference["type"].json() == "namespace";
  const JsonReader fields = reference["function"] ? reference["function"] : reference;
  const std::string name = is_search ? kSearchName : fields["name"].text_or();
  const std::string name_space = is_namespace ? name : reference["namespace"].text_or();
  const auto exact = shown_names_.find({name_space, name});
  if (!is_namespace && exact != shown_names_.end() && places_.contains(exact->second)) {
    return {exact->second};
  }
  // OpenAI's choice of a function has no field for its namespace.
  std::vector<std::string> names;
  for (const auto& [shown, own] : identities_) {
    const bool matches =
        is_namespace ? own.name_space == name : name_space.empty() && own.name == name;
    if (matches && places_.contains(shown)) names.push_back(shown);
  }
  return names;
}

void ToolSet::write(Json& fields) const {
  if (!left_out_.empty()) {
    notify(LogLevel::warning, "leaving out the history's tools of the types {:.200}",
           dump_json(left_out_));
  }
  if (entries_.empty()) return;
  Json& list = fields["tools"] = Json::array();
  for (const Entry& entry : entries_) {
    if (entry.enabled) list.push_back(entry.tool);
  }
}

Json ToolSet::translate_choice(const JsonReader& choice) const {
  if (!choice->is_object()) return choice.json();
  if (choice["type"].json() != "allowed_tools") {
    const std::vector<std::string> names =
        is_offered(choice) ? find(choice) : std::vector<std::string>();
    if (names.size() > 1) choice.reject("one tool, and it fits several; add its namespace");
    return names.empty() ? choice.json() : Json{{"name", names.front()}};
  }
  const JsonReader allowed = choice["allowed_tools"] ? choice["allowed_tools"] : choice;
  if (allowed["tools"].array().size() > kMaxKnownTools) {
    allowed["tools"].reject(fmt::format("at most {} tools", kMaxKnownTools));
  }
  std::set<std::string> names;
  Json list = Json::array();
  allowed["tools"].each([&](const JsonReader& tool) {
    const std::vector<std::string> found = find(tool);
    names.insert(found.begin(), found.end());
    // The reader of `tool_choice` refuses a function that is not there, by name.
    const bool is_function = options::is_client_tool_type(tool["type"].text_or());
    if (found.empty() && is_function) list.push_back(tool.json());
  });
  for (const std::string& name : names) list.push_back({{"name", name}});
  return {{"type", "allowed_tools"}, {"mode", allowed["mode"].json()}, {"tools", std::move(list)}};
}

}  // namespace lockstep::protocol
