lockstep_layer(api LINK lockstep_chat lockstep_engine lockstep_libllama)
add_library(lockstep::lockstep ALIAS lockstep_api)
target_compile_features(lockstep_api INTERFACE cxx_std_20)
target_compile_definitions(lockstep_api PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
