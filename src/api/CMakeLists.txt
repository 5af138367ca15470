lockstep_layer(api COLD LINK lockstep_chat lockstep_backend lockstep_golden)
target_compile_definitions(lockstep_api PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
