lockstep_layer(text LINK lockstep_base PkgConfig::pcre2)
target_compile_definitions(lockstep_text PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
