#include "cli/chat/slash_commands.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "api/unreadable.h"
#include "base/error.h"
#include "base/strings.h"
#include "cli/terminal/output.h"
#include "options/tables.h"
#include "os/console.h"
#include "os/environment.h"

namespace lockstep::cli {
namespace {

/// Takes the first word from `text`, and the space around it.
std::string_view take_word(std::string_view& text) {
  text = trim(text);
  const std::string_view word = text.substr(0, text.find_first_of(kWhitespace));
  text = trim(text.substr(word.size()));
  return word;
}

/// Without a pair of quotes around the whole, as a terminal puts around a dropped file.
std::string_view unquoted(std::string_view text) {
  for (const std::string_view quote : {R"(""")", "\"", "'"}) {
    if (text.size() < 2 * quote.size() || !text.starts_with(quote)) continue;
    const std::size_t end = text.size() - quote.size();
    if (text.find(quote, quote.size()) == end) return text.substr(quote.size(), end - quote.size());
  }
  return text;
}

/// No shell has expanded the `~` of a path that is typed here.
std::string typed_path(std::string_view text) {
  const std::string path = with_home_expanded(std::string(unquoted(text)));
  // Standard input is the chat's own.
  return path == "-" ? "./-" : path;
}

std::string count_of_messages(const ChatState& state) {
  return fmt::format("{} message{}", state.messages.size(), state.messages.size() == 1 ? "" : "s");
}

void save_chat(ChatSession& session, std::string_view file) {
  save_transcript(session.state, typed_path(file));
  note(fmt::format("Saved {} to {}.", count_of_messages(session.state), typed_path(file)));
}

// A file's word is no reason to download or load a model, so the chat keeps its own.
void load_chat(ChatSession& session, std::string_view file) {
  Transcript loaded = load_transcript(typed_path(file));
  session.settle(loaded.params);
  ChatState& state = session.state;
  const std::string saved_with = std::exchange(loaded.model, state.model);
  static_cast<Transcript&>(state) = std::move(loaded);
  state.attempt = 0;
  note(fmt::format("Loaded {} from {}.", count_of_messages(state), typed_path(file)));
  if (!saved_with.empty() && saved_with != state.model) {
    note(fmt::format("It was saved with {}; /model changes to that.", saved_with));
  }
}

void set_system_prompt(ChatSession& session, std::string_view text) {
  std::optional<std::string>& prompt = session.state.system_prompt;
  if (text.empty()) return note(prompt.value_or("There is no system prompt but the template's."));
  prompt = unquoted(text).empty() ? std::nullopt : std::optional<std::string>(unquoted(text));
  // A loaded conversation may have one among its messages, which would win.
  std::vector<Message>& messages = session.state.messages;
  if (!messages.empty() && messages.front().role == "system") messages.erase(messages.begin());
  note(prompt ? "The system prompt is set." : "The system prompt is removed.");
}

/// By its field or its flag, or by Ollama's name for it.
const options::Row<Params>& find_parameter(std::string_view typed) {
  std::string name = ascii_lower(trim(typed, "-"));
  if (name == "num_predict") name = "n_predict";
  std::vector<std::string_view> names;
  for (const auto& row : options::table<Params>()) {
    for (const std::string_view flag : words(row.flags)) {
      if (trim(flag, "-") == name && !flag.starts_with("--no-")) return row;
    }
    names.push_back(row.name);
  }
  std::ranges::replace(name, '-', '_');
  if (const auto* row = options::table<Params>().find(name)) return *row;
  if (name == "num_ctx" || options::table<EngineOptions>().find(name) != nullptr) {
    fail(ErrorKind::invalid_argument, "{} is fixed when the chat starts; see `lockstep help chat`",
         typed);
  }
  fail(ErrorKind::invalid_argument, "there is no parameter {}{}", typed,
       did_you_mean(name, names, names));
}

void show_parameters(ChatSession& session) {
  print_aside(session.settle(session.state.params).describe());
  const Json changed = options::to_json(session.state.params, options::Fields::set);
  for (const auto& item : changed.items()) {
    note(fmt::format("/set {} {}", item.key(), dump_json(item.value())));
  }
}

void set_parameter(ChatSession& session, std::string_view rest) {
  std::string_view name = take_word(rest);
  // Ollama's users type `/set parameter NAME VALUE`, `/set system TEXT` and `/set think`.
  if (name == "parameter") name = take_word(rest);
  if (name.empty()) return show_parameters(session);
  if (name == "system") return set_system_prompt(session, rest);
  if ((name == "think" || name == "nothink") && rest.empty()) {
    session.state.enable_thinking = name == "think";
    return note(name == "think" ? "Thinking is on." : "Thinking is off.");
  }
  if (const std::size_t equals = name.find('='); equals != name.npos && rest.empty()) {
    rest = name.substr(equals + 1);
    name = name.substr(0, equals);
  }
  const options::Row<Params>& row = find_parameter(name);
  Params& params = session.state.params;
  if (rest == "default") {
    Json others = options::to_json(params, options::Fields::set);
    others.erase(std::string(row.name));
    params = options::read_params(JsonReader(others, "the parameters"));
  } else if (!rest.empty()) {
    params.set(row.name, row.form == options::TextForm::json ? rest : unquoted(rest));
  }
  note(fmt::format("{} is {}.", row.name, dump_json(row.write(session.settle(params)))));
}

void choose_model(ChatSession& session, std::string_view name) {
  if (!name.empty()) session.change_model(typed_path(name));
  note(session.describe_model() + ".");
}

void read_text_into_message(ChatSession& session, std::string_view file) {
  const std::string path = typed_path(file);
  if (names_stdin(path)) fail(ErrorKind::invalid_argument, "{} is the chat's own input", path);
  const std::string text = without_last_newline(read_nonempty_input(path));
  // Most text in UTF-16 is valid UTF-8 too.
  if (text.find('\0') != text.npos) {
    fail(ErrorKind::invalid_file, "{} has zero bytes; give a text file, saved as UTF-8", path);
  }
  session.state.file_text += text + "\n\n";
  note(fmt::format("{} goes before your next message.", path));
}

void attach_media(ChatSession& session, std::string_view file) {
  if (session.facts().projector.empty()) {
    fail(ErrorKind::unsupported, "a file needs the model's projector, and {}",
         api::why_no_projector(session.facts()));
  }
  session.state.media.push_back(Media::from_file(typed_path(file)));
}

void clear_chat(ChatSession& session, std::string_view /*argument*/) {
  session.state.messages.clear();
  session.state.media.clear();
  session.state.file_text.clear();
}

void show_slash_help(ChatSession& session, std::string_view argument);

struct SlashCommand {
  std::string_view names;     // separated by spaces; the help shows the first
  std::string_view argument;  // empty if it takes none, and in brackets if it may be left out
  std::string_view help;
  void (*obey)(ChatSession&, std::string_view argument);  // null to leave
};

constexpr SlashCommand kSlashCommands[] = {
    {"/read", "FILE", "Put a text file before the next message", read_text_into_message},
    {"/image", "FILE", "Attach an image to the next message", attach_media},
    {"/audio", "FILE", "Attach a sound to the next message", attach_media},
    {"/regen", "", "Answer the last message again",
     [](ChatSession& session, std::string_view) { session.regenerate(); }},
    {"/undo", "", "Take back the last message and its answer",
     [](ChatSession& session, std::string_view) { session.undo(); }},
    {"/clear", "", "Start again", clear_chat},
    {"/save", "FILE", "Save the conversation and its settings", save_chat},
    {"/load", "FILE", "Go on with a saved conversation", load_chat},
    {"/system", "[TEXT]", R"(Show or set the system prompt; "" removes it)", set_system_prompt},
    {"/set", "[NAME [VALUE]]", "Show or set a parameter, as in /set temp 0.2", set_parameter},
    {"/model", "[MODEL]", "Show the model, or go on with another", choose_model},
    {"/help /?", "", "Show this list", show_slash_help},
    {"/bye /exit /quit", "", "Leave", nullptr},
};

void show_slash_help(ChatSession& /*session*/, std::string_view /*argument*/) {
  for (const SlashCommand& command : kSlashCommands) {
    const std::string usage = fmt::format("{} {}", words(command.names).front(), command.argument);
    note(fmt::format("  {:<21}{}", usage, command.help));
  }
  note(
      fmt::format("Ctrl-C stops an answer, and {} leaves.\n"
                  "End a line with \\ to go on to the next.\n"
                  "To send a message that starts with a slash, put a space before it.",
                  kEndOfInputKeys));
}

const SlashCommand& find_slash_command(std::string_view typed) {
  std::vector<std::string_view> all_names;
  for (const SlashCommand& command : kSlashCommands) {
    for (const std::string_view name : words(command.names)) {
      if (equal_ignoring_case(name, typed)) return command;
      all_names.push_back(name);
    }
  }
  const std::string suggestion = did_you_mean(typed, all_names, all_names);
  fail(ErrorKind::invalid_argument, "unknown command {}{}", typed,
       suggestion.empty() ? "; /help lists them" : suggestion);
}

}  // namespace

bool is_slash_command(const Entry& entry) {
  std::string_view text = entry.text;
  if (entry.is_pasted_block || !text.starts_with('/')) return false;
  const std::string_view name = take_word(text).substr(1);
  return !contains(name, "/") && !name.starts_with('*');
}

bool obey_slash_command(std::string_view text, ChatSession& session) {
  const std::string_view name = take_word(text);
  const SlashCommand& command = find_slash_command(name);
  if (command.argument.empty() && !text.empty()) {
    fail(ErrorKind::invalid_argument, "{} takes nothing after it", name);
  }
  if (command.argument == "FILE" && unquoted(text).empty()) {
    fail(ErrorKind::invalid_argument, "{} needs a file's name after it", name);
  }
  if (command.obey != nullptr) command.obey(session, text);
  return command.obey != nullptr;
}

}  // namespace lockstep::cli
