lockstep_layer(base OPTIMISE LINK Threads::Threads fmt::fmt nlohmann_json::nlohmann_json
                                  PkgConfig::utf8proc PkgConfig::xxhash ${CMAKE_DL_LIBS})
