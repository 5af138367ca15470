# The injector needs Linux's loader, and the thread sanitizer's operator new cannot be replaced.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR LOCKSTEP_SANITIZE MATCHES thread)
  return()
endif()

lockstep_test(faults LINK lockstep_server lockstep::c)
# Its files all need the same large headers.
set_target_properties(test_faults PROPERTIES UNITY_BUILD ON)

# Every allocation passes through it, so it is optimised, unlike the tests.
add_library(lockstep_fault_injector OBJECT injector/injector.cpp)
target_include_directories(lockstep_fault_injector PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_faults PRIVATE lockstep_fault_injector ${CMAKE_DL_LIBS})

if(LOCKSTEP_SANITIZE)
  target_compile_definitions(lockstep_fault_injector PRIVATE LOCKSTEP_SANITIZED)
else()
  # For LD_PRELOAD, in tests/python/test_faults.py.
  add_library(preloaded_faults MODULE injector/preload.cpp)
  target_include_directories(preloaded_faults PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(preloaded_faults PRIVATE lockstep_fault_injector ${CMAKE_DL_LIBS})
  set_target_properties(preloaded_faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
