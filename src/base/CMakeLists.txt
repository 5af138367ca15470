lockstep_layer(base OPTIMISE LINK Threads::Threads fmt::fmt
                                  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
                                  PkgConfig::utf8proc PkgConfig::xxhash ${CMAKE_DL_LIBS})
