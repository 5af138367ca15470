lockstep_layer(base OPTIMISE LINK fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
                                  PkgConfig::xxhash)
