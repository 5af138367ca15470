// Learns a template's Dialect by rendering small conversations and seeing which of their words come
// through. Each probe tries the usual shape first, and keeps another only if that one works.

#include <vector>

#include "chat/prompt/chat_template.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

class DialectProbe {
 public:
  explicit DialectProbe(const ChatTemplate& chat_template) : template_(chat_template) {}

  Dialect run() {
    probe_content();
    probe_roles();
    probe_tools();
    probe_calls();
    probe_parallel_calls();
    probe_reasoning();
    return dialect_;
  }

 private:
  std::string render(const std::vector<Message>& messages, const std::vector<Tool>& tools = {},
                     bool add_generation_prompt = true) const {
    return template_.try_render({messages, tools, add_generation_prompt}, dialect_);
  }

  std::string render_call() const { return render({user_, call_, result_}, {tool_}); }

  /// Sets the flag only if `works` needs it.
  template <class Check>
  void set_if_needed(bool& flag, const Check& works) {
    if (works()) return;
    flag = true;
    flag = works();
  }

  void probe_content() {
    const auto works = [&] { return contains(render({user_}), user_.content); };
    set_if_needed(dialect_.omits_nulls, works);
    set_if_needed(dialect_.typed_content, works);
    set_if_needed(dialect_.wants_functions, works);
    dialect_.shows_words = works() || render({user_}).empty();
    const auto takes_answers = [&] { return !render({user_, answer_, user_}).empty(); };
    set_if_needed(dialect_.needs_reasoning, takes_answers);
    set_if_needed(dialect_.assigns_into_messages, takes_answers);
  }

  void probe_roles() {
    const auto shows = [&](const char* role) {
      return contains(render({{.role = role, .content = "probe_rule"}, user_}), "probe_rule");
    };
    // A template that needs more variables refuses every trial, which says nothing of its roles.
    dialect_.has_system_role = shows("system") || render({user_}).empty();
    const Message rule = {.role = "system", .content = "probe_rule"};
    dialect_.has_later_system_role =
        contains(render({user_, answer_, rule, user_}), rule.content) ||
        render({user_, answer_, user_}).empty();
    // A template may print whatever role it is given. Only one that names "developer" belongs to
    // a model that was trained on that role.
    dialect_.has_developer_role = contains(template_.source(), "developer");
    dialect_.has_developer_role = dialect_.has_developer_role && shows("developer");
  }

  void probe_tools() {
    const auto lists = [&](const Tool& tool) {
      return contains(render({user_}, {tool}), tool.name);
    };
    dialect_.lists_tools = lists(tool_);
    set_if_needed(dialect_.needs_descriptions, [&] { return lists({.name = tool_.name}); });
  }

  void probe_calls() {
    const Dialect plain = dialect_;
    for (int variant = 0; variant < 8; ++variant) {
      dialect_.text_arguments = (variant & 1) != 0;
      dialect_.null_content = (variant & 2) != 0;
      dialect_.short_call_ids = (variant & 4) != 0;
      const std::string text = render_call();
      const bool printed_as_python = contains(text, "{'probe_key'");
      if (contains(text, "probe_value") && contains(text, result_.content) && !printed_as_python) {
        return;
      }
    }
    dialect_ = plain;
    dialect_.shows_calls = false;
    dialect_.shows_results = contains(render_call(), result_.content);
  }

  void probe_parallel_calls() {
    if (!dialect_.shows_calls) return;
    Message turn = call_;
    turn.tool_calls.push_back({"call_probe_1", tool_.name, R"({"probe_key": "probe_other"})"});
    set_if_needed(dialect_.single_calls, [&] {
      const std::string text = render({user_, turn, result_}, {tool_});
      return contains(text, "probe_value") && contains(text, "probe_other");
    });
  }

  void probe_reasoning() {
    // Most templates keep thinking only in the last turn, and some only beside calls.
    Message turn = dialect_.shows_calls ? call_ : answer_;
    turn.reasoning_content = "probe_thought";
    const auto render_turn = [&] { return render({user_, turn}, {tool_}, false); };
    for (const char* field : {"reasoning_content", "thinking", "reasoning", "thought"}) {
      dialect_.reasoning_field = field;
      if (!contains(render_turn(), turn.reasoning_content)) continue;
      turn.content = "Yes.";
      dialect_.reasoning_beside_preamble = !render_turn().empty();
      return;
    }
    dialect_.reasoning_field = Dialect().reasoning_field;
    // A template that merely prints its content would show the part's keys too.
    set_if_needed(dialect_.reasoning_as_part, [&] {
      const std::string text = render_turn();
      return contains(text, turn.reasoning_content) && !contains(text, "'thinking'") &&
             !contains(text, "\"thinking\"");
    });
  }

  static constexpr const char* kCallId = "call_probe_0";

  const ChatTemplate& template_;
  Dialect dialect_;
  Message user_ = {.role = "user", .content = "probe_ask"};
  Message answer_ = {.role = "assistant", .content = "Yes."};
  Tool tool_ = {"probe_function", "Does it.", R"({"type": "object", "required": ["probe_key"],
      "properties": {"probe_key": {"type": "string", "description": "What."}}})"};
  Message call_ = {.role = "assistant",
                   .tool_calls = {{kCallId, tool_.name, R"({"probe_key": "probe_value"})"}}};
  Message result_ = {.role = "tool", .content = "probe_result", .tool_call_id = kCallId};
};

}  // namespace

Dialect probe_dialect(const ChatTemplate& chat_template) {
  return DialectProbe(chat_template).run();
}

}  // namespace lockstep::chat
