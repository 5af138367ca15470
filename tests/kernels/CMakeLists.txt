lockstep_test(kernels LINK lockstep_kernels)
if(TARGET lockstep_isa_avxvnni)
  target_compile_definitions(test_kernels PRIVATE LOCKSTEP_BUILT_avxvnni)
endif()
