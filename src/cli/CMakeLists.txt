lockstep_layer(cli LINK lockstep_api CLI11::CLI11 PkgConfig::edit)
