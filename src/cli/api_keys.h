// Where `serve` and `ps` find API keys, besides --api-key.

#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace lockstep::cli {

/// --api-key-file, which adds a key from each line but for empty lines and comments.
Flag api_key_file_flag(std::vector<std::string>& keys);

/// Takes the keys from the environment, unless there are some already.
void read_key_variables(std::vector<std::string>& keys);

}  // namespace lockstep::cli
