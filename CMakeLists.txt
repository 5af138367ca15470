cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "An engine for local language models that always gives the same tokens")

include(CMakeDependentOption)
option(LOCKSTEP_CLI "Build the `lockstep` program (needs CLI11 and libedit)" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(LOCKSTEP_SERVER "Build `lockstep serve` (needs Boost's headers and OpenSSL)"
                       ON LOCKSTEP_CLI OFF)
option(LOCKSTEP_DOWNLOADS "Download models by name (needs libcurl and OpenSSL)" ON)
option(LOCKSTEP_INSTALL "Add the rules for `cmake --install` and CPack" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_TESTS "Build the tests, examples and microbenchmarks" OFF)
option(LOCKSTEP_FUZZ "Build the libFuzzer targets (needs Clang)" OFF)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
set(LOCKSTEP_UNOPTIMISED "" CACHE STRING "Layers to compile without optimisation, to save time")

include(cmake/options.cmake)
include(cmake/libllama.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# A layer links only to those before it.
set(library_layers base os formats hub kernels text model tokenizer jinja options runners/common
                   runners/cpu runners/llama grammar sampling drafting engine chat runners/backend
                   api protocol)
foreach(layer ${library_layers} server batch capi)
  add_subdirectory(src/${layer})
endforeach()
lockstep_precompile(lockstep_shared)
if(LOCKSTEP_CLI)
  add_subdirectory(src/cli)
  lockstep_precompile(lockstep)
endif()
if(LOCKSTEP_INSTALL)
  include(cmake/install.cmake)
endif()
if(SKBUILD)
  add_subdirectory(python)
endif()

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(LOCKSTEP_FUZZ)
  add_subdirectory(fuzz)
endif()
