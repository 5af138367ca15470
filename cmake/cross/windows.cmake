# Builds for Windows on x86-64 with Clang, and the MinGW runtime that scripts/cross.sh installs.

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_RC_COMPILER llvm-windres-22)
set(CMAKE_C_COMPILER_TARGET x86_64-w64-mingw32)
set(CMAKE_CXX_COMPILER_TARGET x86_64-w64-mingw32)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
set(LOCKSTEP_DEPENDENCIES cmake/cross/dependencies.cmake CACHE STRING "")

get_filename_component(runtime ${CMAKE_CURRENT_LIST_DIR}/../../build-windows/root/runtime ABSOLUTE)
set(system ${runtime}/Library/x86_64-w64-mingw32/sysroot/usr)
file(GLOB gcc ${runtime}/Library/lib/gcc/x86_64-w64-mingw32/*)
set(CMAKE_SYSROOT ${system})
set(CMAKE_CXX_FLAGS_INIT
    "-stdlib++-isystem ${gcc}/include/c++ -stdlib++-isystem ${gcc}/include/c++/x86_64-w64-mingw32")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -B${gcc} -L${gcc}")
endforeach()
