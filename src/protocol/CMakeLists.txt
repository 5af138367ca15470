lockstep_layer(protocol COLD LINK lockstep_api)
# This is the last layer of the C++ library, so linking it gives all of them.
add_library(lockstep::lockstep ALIAS lockstep_protocol)
target_compile_features(lockstep_protocol INTERFACE cxx_std_20)
