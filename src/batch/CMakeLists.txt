lockstep_layer(batch LINK lockstep_server)
target_compile_options(lockstep_batch PRIVATE $<$<CONFIG:Release>:-O1>)
