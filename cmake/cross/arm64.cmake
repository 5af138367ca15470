# Builds for Linux on ARM64 with Clang, and the Debian packages that scripts/cross.sh unpacks. It
# uses libc++, as Android does, so that the tests run on that library too.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)

get_filename_component(CMAKE_SYSROOT ${CMAKE_CURRENT_LIST_DIR}/../../build-musl/arm64/root ABSOLUTE)
set(llvm ${CMAKE_SYSROOT}/usr/lib/llvm-22)
set(CMAKE_CXX_FLAGS_INIT "-stdlib=libc++ -Wno-unused-command-line-argument")
string(APPEND CMAKE_CXX_FLAGS_INIT " -stdlib++-isystem ${llvm}/include/c++/v1")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static -fuse-ld=lld -L${llvm}/lib")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig)
