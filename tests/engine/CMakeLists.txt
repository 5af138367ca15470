lockstep_test(engine LINK lockstep_engine lockstep_golden)
if(LOCKSTEP_SANITIZE)
  target_compile_definitions(test_engine PRIVATE LOCKSTEP_SANITIZED)
endif()
# Its files all need the same large headers.
set_target_properties(test_engine PROPERTIES UNITY_BUILD ON)
