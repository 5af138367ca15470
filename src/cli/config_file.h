// A file of flags, in the form of llama-server's presets. Its keys are the names of a command's own
// flags, so the two can never differ.
//
//   # For the whole server.
//   port = 11434
//   no-webui = true
//
//   [owner/name]
//   ctx-size = 32768

#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace lockstep::cli {

/// Every mistake is an invalid_file Error that starts with "FILE:LINE: ".
class ConfigFile {
 public:
  struct Entry {
    int line = 0;
    std::string key;
    std::string value;
    bool has_value = false;
  };
  struct Section {
    int line = 0;
    std::string name;
    std::vector<Entry> entries;
  };

  /// An empty one.
  ConfigFile() = default;
  explicit ConfigFile(std::string path);

  /// Applies the keys that are in no section, or in `[*]`. It leaves out those that set the same
  /// option as a flag in `overriding`.
  void apply(const Flags& flags, const Flags& overriding);

  const std::vector<Section>& sections() const { return sections_; }
  void apply(const Section& section, const Flags& flags) const;

  [[noreturn]] void fail_at(int line, std::string_view message) const;

 private:
  Entry read_entry(int line, std::string_view text) const;
  /// Returns the flag that it applied, if any.
  const Flag* apply(const Entry& entry, const Flags& flags, const Flags& overriding,
                    std::string_view scope) const;

  std::string path_;
  std::vector<Entry> common_;
  std::vector<Section> sections_;
  Flags in_force_;  // for the whole server, from the file or the command line
};

}  // namespace lockstep::cli
