# The kernels, the native runner and their tests as one static program, for scripts/test-arm.sh.
# It takes only those sources that need no compiled library, so no ARM package has to be installed.
cmake_minimum_required(VERSION 3.22)
project(lockstep_cross LANGUAGES CXX)
get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
set(src ${PROJECT_SOURCE_DIR}/src)
set(tests ${PROJECT_SOURCE_DIR}/tests)

include(../options.cmake)
add_compile_definitions(FMT_HEADER_ONLY XXH_INLINE_ALL)
include_directories(${PROJECT_SOURCE_DIR}/include ${src} ${tests})

set(base error hash machine memory processor thread_pool)
set(formats quant quant_search transform)
list(TRANSFORM base REPLACE ".+" "${src}/base/\\0.cpp")
list(TRANSFORM formats REPLACE ".+" "${src}/formats/\\0.cpp")
add_library(lockstep_formats STATIC ${base} ${formats})
add_subdirectory(${src}/kernels kernels)

file(GLOB runner_sources CONFIGURE_DEPENDS ${src}/model/native/*.cpp)
add_library(lockstep_native STATIC ${runner_sources} ${src}/model/runner.cpp)
target_link_libraries(lockstep_native PUBLIC lockstep_kernels)

set(gtest /usr/src/googletest/googletest)
add_library(gtest STATIC ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${gtest} ${gtest}/include)
target_compile_options(gtest PUBLIC -O0)

file(GLOB test_sources CONFIGURE_DEPENDS ${tests}/kernels/*.cpp ${tests}/native/*.cpp)
add_executable(test_cross ${test_sources})
target_link_libraries(test_cross PRIVATE lockstep_native gtest -static -pthread)
