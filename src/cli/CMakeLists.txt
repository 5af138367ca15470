file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(NOT LOCKSTEP_SERVER)
  list(FILTER sources EXCLUDE REGEX "/serve\\.cpp$")
endif()
# `ps` needs libcurl.
if(NOT LOCKSTEP_DOWNLOADS)
  list(FILTER sources EXCLUDE REGEX "/ps\\.cpp$")
endif()
add_executable(lockstep ${sources})
target_compile_definitions(lockstep PRIVATE $<$<BOOL:${LOCKSTEP_DOWNLOADS}>:LOCKSTEP_DOWNLOADS>)
target_link_libraries(lockstep PRIVATE lockstep_batch CLI11::CLI11 PkgConfig::edit)
# Nothing here is hot. But the linker takes these files' copies of std::string and the JSON
# templates for the whole program, so -O0 would slow the library too.
target_compile_options(lockstep PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(command.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(lockstep PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

if(NOT CMAKE_CROSSCOMPILING)
  include(GNUInstallDirs)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/install-shell-files.cmake.in shell-files.cmake @ONLY)
  install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/shell-files.cmake COMPONENT program)
endif()
