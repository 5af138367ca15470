// The `lockstep` program: its list of commands, and its exit statuses.

#include <fmt/format.h>

#include <cstdio>
#include <new>

#include "cli/command.h"
#include "cli/terminal/output.h"
#include "os/console.h"
#include "os/temporary_name.h"

namespace lockstep::cli {
namespace {

constexpr CommandEntry kCommands[] = {
    {"run", "Stream one answer", make_run},
    {"chat", "Hold a conversation", make_chat},
#ifdef LOCKSTEP_SERVER
    {"serve", "Answer the clients of OpenAI, Anthropic, Ollama and llama-server", make_serve},
#endif
    {"batch", "Answer a file of requests, and resume after an interruption", make_batch},
    {"verify", "Check that a model, request and seed give the tokens of a result", make_verify},
    {"selftest", "Check that this machine computes the same bits as every other", make_selftest},
    {"embed", "Print the embeddings of texts", make_embed},
    {"rerank", "Order documents by their relevance to a query", make_rerank},
    {"pull", "Download a model and print its path", make_pull},
    {"list", "List the installed models", make_list, "ls"},
    {"show", "Show the facts of an installed model", make_show},
    {"rm", "Remove installed models", make_rm, "remove"},
#ifdef LOCKSTEP_DOWNLOADS
    {"ps", "List the models that a running server has loaded", make_ps},
#endif
    {"convert", "Write a model as a GGUF file", make_convert},
    {"info", "Show a model's facts, its memory by part, and whether it fits", make_info},
    {"perplexity", "Measure the quality of a quantisation", make_perplexity},
    {"bench", "Measure the speed of the forward pass", make_bench},
    {"tokenize", "Turn text into token ids", make_tokenize},
    {"template", "Render a chat template with the JSON context on stdin", make_template},
    {"grammar", "Work with JSON Schemas and grammars", nullptr},
    {"grammar check", "Say which texts a schema or grammar accepts", make_grammar_check},
    {"grammar gbnf", "Print a JSON Schema as a GBNF grammar", make_grammar_gbnf},
    {"completions", "Print the completion script for a shell", make_completions, "completion"},
    {"manual", "Print the man page, in roff", make_manual, "man"},
    {"help", "List the commands, or a command's flags", make_help},
};

enum ExitStatus { success = 0, failure = 1, wrong_usage = 2 };

ExitStatus run_program(std::vector<std::string> arguments) {
  remove_temporaries_on_signal();
  const ConsoleSetup console;
  show_log(LogLevel::warning);
  try {
    if (const auto command = parse_command_line(std::move(arguments))) command->run();
    return success;
  } catch (const OutputClosed&) {
    return success;
  } catch (const UsageError& error) {
    note(fmt::format("error: {}\nAdd --help to see the commands, or a command's flags.",
                     error.what()));
    return wrong_usage;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    note(fmt::format("error: {}", error.what()));
  }
  return failure;
}

}  // namespace

std::span<const CommandEntry> all_commands() { return kCommands; }

}  // namespace lockstep::cli

int main(int count, char** arguments) try {
  return lockstep::cli::run_program(lockstep::program_arguments(count, arguments));
} catch (const std::bad_alloc&) {
  // Unlike note(), this allocates nothing.
  std::fputs("error: out of memory\n", stderr);
  return lockstep::cli::failure;
}
