#include "cli/api_keys.h"

#include "base/error.h"
#include "base/spelling.h"
#include "base/utf8.h"
#include "cli/terminal/input.h"
#include "os/environment.h"

namespace lockstep::cli {

Flag api_key_file_flag(std::vector<std::string>& keys) {
  const auto read = [&keys](const std::string& path) {
    const std::size_t before = keys.size();
    for (const std::string& line : lines(clean_text(read_input_bytes(path), path))) {
      if (!trim(line).empty() && !trim(line).starts_with('#')) keys.emplace_back(trim(line));
    }
    // Going on without one would leave the server open.
    if (keys.size() == before) fail(ErrorKind::invalid_file, "{} has no API key", path);
  };
  return {"--api-key-file", "FILE", "Reads API keys from a file, one on each line", read, "Server"};
}

// llama-server's variable counts too, or a server put in its place would be left open.
void read_key_variables(std::vector<std::string>& keys) {
  for (const char* name : {"LOCKSTEP_API_KEY", "LLAMA_API_KEY"}) {
    const std::optional<std::string> list = environment_variable(name);
    if (!list || !keys.empty()) continue;
    try {
      keys = split_list(*list);
    } catch (const Error&) {
      // This is what a missing secret looks like, and going on would leave the server open.
      fail(ErrorKind::invalid_argument,
           "{} is set but empty; give it an API key, or unset it to serve without one", name);
    }
  }
}

}  // namespace lockstep::cli
