lockstep_layer(api COLD LINK lockstep_chat lockstep_backend)
target_compile_definitions(lockstep_api PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
