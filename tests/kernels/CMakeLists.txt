lockstep_test(kernels LINK lockstep_kernels)
# It emulates an instruction in a handler that knows where Linux saves the registers.
if(TARGET lockstep_isa_avxvnni AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_sources(test_kernels PRIVATE linux/avx_vnni_test.cpp)
endif()
