cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES CXX)

option(LOCKSTEP_SERVER "Build `lockstep serve` (needs Boost's headers)" ON)
option(LOCKSTEP_TESTS "Build the tests, examples and microbenchmarks" OFF)
option(LOCKSTEP_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

include(cmake/options.cmake)
include(cmake/libllama.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# A layer links only to those before it.
foreach(layer base formats kernels model text libllama grammar sampling drafting engine chat api server cli)
  add_subdirectory(src/${layer})
endforeach()

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(LOCKSTEP_FUZZ)
  add_subdirectory(fuzz)
endif()
