#pragma once

#include <memory>

#include "cli/command.h"

namespace lockstep::cli {

std::unique_ptr<Command> make_run();
std::unique_ptr<Command> make_chat();
std::unique_ptr<Command> make_serve();
std::unique_ptr<Command> make_batch();
std::unique_ptr<Command> make_verify();
std::unique_ptr<Command> make_embed();
std::unique_ptr<Command> make_rerank();
std::unique_ptr<Command> make_pull();
std::unique_ptr<Command> make_list();
std::unique_ptr<Command> make_convert();
std::unique_ptr<Command> make_info();
std::unique_ptr<Command> make_perplexity();
std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_tokenize();
std::unique_ptr<Command> make_template();
std::unique_ptr<Command> make_grammar_check();
std::unique_ptr<Command> make_grammar_gbnf();

}  // namespace lockstep::cli
