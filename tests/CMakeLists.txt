find_package(GTest REQUIRED)
include(GoogleTest)

add_library(lockstep_test_support STATIC support/files.cpp)
target_include_directories(lockstep_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(lockstep_test_support PUBLIC lockstep_os GTest::gtest)
target_compile_definitions(lockstep_test_support PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
