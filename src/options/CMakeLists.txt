lockstep_layer(options LINK lockstep_model)
# Nothing here is hot, and the tables are slow to optimise.
target_compile_options(lockstep_options PRIVATE $<$<CONFIG:Release>:-O1>)
