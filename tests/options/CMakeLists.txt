lockstep_test(options LINK lockstep_sampling)

# Rewrites the files that come from the tables of options.
add_custom_target(generate COMMAND ${CMAKE_COMMAND} -E env LOCKSTEP_GENERATE=1
                                   $<TARGET_FILE:test_options> --gtest_filter=Generated.*)
