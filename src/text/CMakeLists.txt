lockstep_layer(text LINK lockstep_formats PkgConfig::pcre2)
