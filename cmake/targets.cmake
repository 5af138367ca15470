# lockstep_precompile(TARGET [OPTIMISE | TESTS])
# Gives a target the precompiled common headers, if the build asks. Parsing them takes half of an
# unoptimised build's time. Other builds go without, so that they notice a missing include.
function(lockstep_precompile target)
  if(NOT LOCKSTEP_PRECOMPILE)
    return()
  endif()
  set(headers lockstep_headers${ARGN})
  if(NOT TARGET ${headers})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
    add_library(${headers} STATIC ${PROJECT_BINARY_DIR}/empty.cpp)
    target_link_libraries(${headers} PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
    target_precompile_headers(${headers} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
    target_include_directories(${headers} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                  ${PROJECT_SOURCE_DIR}/src)
    if(ARGN STREQUAL "OPTIMISE")
      target_compile_options(${headers} PRIVATE $<$<CONFIG:Debug>:-O1>)
    elseif(ARGN STREQUAL "TESTS")
      target_compile_definitions(${headers} PRIVATE LOCKSTEP_PRECOMPILE_TESTS)
      target_link_libraries(${headers} PRIVATE GTest::gtest)
    endif()
  endif()
  target_precompile_headers(${target} REUSE_FROM ${headers})
endfunction()

# lockstep_cold(TARGET)
# Compiles at -O1, to save build time, code that has none of a step's inner loops. It is not -O0,
# since the linker may take its copies of std::string and the JSON templates for the whole program.
function(lockstep_cold target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# lockstep_layer(NAME [OPTIMISE] [COLD] [FOLDERS folders...] LINK targets...)
# Makes the static library lockstep_NAME from every source under the current folder, or from those
# directly in FOLDERS. OPTIMISE is for numeric layers, which are too slow to test without it even in
# a debug build.
function(lockstep_layer name)
  cmake_parse_arguments(ARG "OPTIMISE;COLD" "" "FOLDERS;LINK" ${ARGN})
  if(ARG_FOLDERS)
    list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
    file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(lockstep_${name} STATIC ${sources})
  target_include_directories(lockstep_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                     $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_link_libraries(lockstep_${name} PUBLIC ${ARG_LINK})
  if(ARG_COLD)
    lockstep_cold(lockstep_${name})
  endif()
  if(ARG_OPTIMISE AND NOT name IN_LIST LOCKSTEP_UNOPTIMISED)
    target_compile_options(lockstep_${name} PRIVATE $<$<CONFIG:Debug>:-O1>)
    lockstep_precompile(lockstep_${name} OPTIMISE)
  else()
    lockstep_precompile(lockstep_${name})
  endif()
endfunction()

# lockstep_test(NAME LINK targets...)
# Makes the GoogleTest program test_NAME from every source in the current folder.
function(lockstep_test name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE ${ARG_LINK} lockstep_test_support GTest::gtest_main)
  # Optimising assertion macros takes longer than running them.
  target_compile_options(test_${name} PRIVATE -O0)
  lockstep_precompile(test_${name} TESTS)
  gtest_discover_tests(test_${name} TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       PROPERTIES TIMEOUT 600)
endfunction()

# lockstep_programs(PREFIX libraries...)
# Makes PREFIX_NAME from each LAYER/NAME.cpp under the current folder. The linker takes from the
# library only what each of them uses.
function(lockstep_programs prefix)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${prefix}_${name} ${source})
    target_link_libraries(${prefix}_${name} PRIVATE lockstep_batch ${ARGN})
    lockstep_precompile(${prefix}_${name})
  endforeach()
endfunction()
