// The environment, read as the huggingface_hub package reads it. An empty variable counts as unset.
#pragma once

#include <filesystem>
#include <string>

namespace lockstep::hub {

std::filesystem::path cache_folder();
bool is_offline();

struct Settings {
  std::string endpoint;  // without a final slash
  std::string token;     // may be empty
  long metadata_timeout_s = 0;
  long download_timeout_s = 0;  // the longest silence, not the whole transfer
  std::string ca_file;
  std::string ca_folder;
};

Settings read_settings();

}  // namespace lockstep::hub
