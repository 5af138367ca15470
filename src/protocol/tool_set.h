// The tools of a Responses or Anthropic request, whose history may add some and remove others.
//
// The model sees one flat list of names. A tool in a namespace is shown under both names joined,
// and the set remembers each tool's own, since a client looks for a call under those.

#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/json_reader.h"

namespace lockstep::protocol {

/// What a client calls a tool.
struct ToolIdentity {
  enum class Kind { function, custom, search };

  std::string name;
  std::string name_space;
  Kind kind = Kind::function;
};

class ToolSet {
 public:
  /// The name of the function that stands for the Responses API's search for more tools.
  static constexpr const char* kSearchName = "tool_search";

  /// Whether a tool in the Responses API's form is the client's to run, and not the provider's.
  static bool is_offered(const JsonReader& tool);

  /// Adds a tool in that form, from the request's own list.
  void declare(const JsonReader& tool);
  /// Adds one from the history, in place of any with its name. Returns the model's names for it.
  std::vector<std::string> define(const JsonReader& tool);
  /// Switches the tool or namespace that `reference` names on or off.
  void enable(const JsonReader& reference, bool enabled);
  void disable_all();

  /// The model's name for a tool, which need not be in the set.
  const std::string& shown_name(const std::string& name_space, const std::string& name);
  ToolIdentity identity(const std::string& shown_name) const;

  /// Sets `tools` among the fields of a chat, if the request has given any.
  void write(Json& fields) const;
  /// A `tool_choice` of the Responses API, with the model's names in it.
  Json translate_choice(const JsonReader& choice) const;

 private:
  struct Entry {
    Json tool;
    bool enabled = true;
  };

  std::vector<std::string> add(const JsonReader& tool, bool from_history);
  std::string add_one(const JsonReader& tool, const std::string& name_space,
                      const std::string& remark, bool from_history);
  void count_switch();
  /// The model's names for what a reference or a choice points to.
  std::vector<std::string> find(const JsonReader& reference) const;

  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> places_;       // in `entries_`, by the model's name
  std::map<std::string, ToolIdentity> identities_;  // by the model's name
  std::map<std::pair<std::string, std::string>, std::string> shown_names_;
  std::set<std::string> left_out_;  // the types of providers' tools in the history
  std::size_t switches_ = 0;
};

}  // namespace lockstep::protocol
