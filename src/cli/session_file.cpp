#include "cli/session_file.h"

#include <algorithm>

#include "cli/flags.h"

namespace lockstep::cli {

Flags SessionFile::flags() {
  const Flags flags = {
      {"--session,--prompt-cache", "FILE",
       "Start from the state in this file, if it exists, and save the state to it after an answer",
       store(path_)},
      {"--session-read-only,--prompt-cache-ro", "", "Leave the file as it is",
       assign(read_only_, true)},
  };
  return in_group("Prefix cache", flags);
}

void SessionFile::check(const EngineOptions& options) const {
  if (read_only_ && path_.empty()) throw UsageError("--session-read-only needs --session");
  if (!path_.empty() && (options.cache_bytes == 0U || !options.defaults.cache_prompt)) {
    throw UsageError("--session needs the prefix cache, which is turned off");
  }
}

void SessionFile::load(Engine& engine) const {
  if (read_only_ || std::filesystem::exists(path_)) engine.load_session(path_);
}

void SessionFile::save(Engine& engine, const Result& result) const {
  if (path_.empty() || read_only_) return;
  std::vector<Token> tokens = result.prompt;
  const std::vector<Token>& answer = result.choices.front().tokens;
  tokens.insert(tokens.end(), answer.begin(), answer.end());
  // After a context shift, the answer has outgrown the context.
  tokens.resize(std::min<std::size_t>(tokens.size(), result.context_length));
  engine.save_session(path_, tokens);
}

}  // namespace lockstep::cli
