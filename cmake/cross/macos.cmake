# Builds for macOS on Apple silicon with Clang, and the headers that scripts/cross.sh installs.

set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_VERSION 22)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_CXX_COMPILER_TARGET arm64-apple-macos13.3)
set(CMAKE_INSTALL_NAME_TOOL llvm-install-name-tool-22)
set(LOCKSTEP_DEPENDENCIES cmake/cross/dependencies.cmake CACHE STRING "")

get_filename_component(root ${CMAKE_CURRENT_LIST_DIR}/../../build-macos/root ABSOLUTE)
set(CMAKE_OSX_SYSROOT ${root}/sdk CACHE PATH "")
set(CMAKE_CXX_FLAGS_INIT "-stdlib++-isystem ${root}/prefix/include/c++/v1")
foreach(kind EXE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -L${root}/prefix/lib")
endforeach()
# The program looks for its libraries as one in a conda environment's bin folder does.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH @loader_path/../lib)
