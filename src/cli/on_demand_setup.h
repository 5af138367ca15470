// From the flags of `serve` to the way that it loads installed models on demand. It also does all
// the downloading that those flags imply, since no request may start any.

#pragma once

#include <optional>
#include <string>

#include "cli/config_file.h"
#include "cli/service_flags.h"
#include "hub/installed.h"

namespace lockstep::cli {

class OnDemandSetup {
 public:
  /// Checks the flags, and gives `flags` the runtime that all models share. It borrows all three.
  OnDemandSetup(ServiceFlags& flags, const options::RegistryOptions& registry,
                const ConfigFile& config);

  /// Nothing for a server of fixed models alone. It fetches the default model if need be.
  std::optional<server::OnDemand> prepare() const;

 private:
  /// Empty if there is none by name.
  std::string default_name() const;
  std::optional<hub::InstalledModel> fetch_default(const hub::InstalledModels& installed) const;
  EngineOptions with_section(EngineOptions options, const ConfigFile::Section& section) const;

  ServiceFlags& flags_;
  const options::RegistryOptions& registry_;
  const ConfigFile& config_;
};

}  // namespace lockstep::cli
