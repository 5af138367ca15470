file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(lockstep ${sources})
target_link_libraries(lockstep PRIVATE lockstep_api CLI11::CLI11 PkgConfig::edit)
# Nothing here is hot, and optimising CLI11 would add a minute to a first build.
target_compile_options(lockstep PRIVATE -O0)
