// The environment, read as the huggingface_hub package reads it. An empty variable counts as unset.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lockstep::hub {

/// It is a not_found error if no variable says where that is.
std::filesystem::path cache_folder();
bool has_cache_folder();

/// False if HF_HUB_DISABLE_SYMLINKS asks for a cache without symbolic links.
bool may_make_links();

/// Whether the hub may not be asked: HF_HUB_OFFLINE says so, or this thread has an OfflineScope.
bool is_offline();
/// Which of the two it is, as the subject of "forbids a download".
std::string_view offline_cause();

/// While one lives, nothing that its thread loads is downloaded. They may nest.
class OfflineScope {
 public:
  OfflineScope();
  ~OfflineScope();
  OfflineScope(const OfflineScope&) = delete;
  OfflineScope& operator=(const OfflineScope&) = delete;
};

struct Settings {
  std::string endpoint;  // without a final slash
  std::string token;     // may be empty
  long metadata_timeout_s = 0;
  long download_timeout_s = 0;  // the longest silence, not the whole transfer
  std::string ca_file;
  std::string ca_folder;
  // These are for asking a server of our own, and not the hub.
  std::string unix_socket;  // to connect to, in place of the endpoint's host
  bool avoids_proxy = false;
};

Settings read_settings();

}  // namespace lockstep::hub
