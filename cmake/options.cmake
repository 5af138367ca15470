# Compiler settings that every target shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# A layer is one unit, so that the templates that its files share are compiled once.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# So that the layers can go into an application's shared library, and add nothing to its exports.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

if(LOCKSTEP_SANITIZE)
  set(LOCKSTEP_PRECOMPILE ON)
endif()

if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # A compiler spends a twentieth of its time on faults in the small pages of its heap.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864)
  find_program(CCACHE ccache)
  if(CCACHE AND NOT LOCKSTEP_PRECOMPILE)
    # With these settings, build folders that use the same flags share their objects.
    list(APPEND CMAKE_CXX_COMPILER_LAUNCHER CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1 ${CCACHE})
  endif()
endif()

# A contracted a*b+c rounds once where the source rounds twice, and only on some processors.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow)
# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these inside its own std::string and intrinsics headers.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
  if(DEFINED ENV{CI})
    # Collecting no garbage below 1 GB saves an eighth of the time.
    add_compile_options(--param=ggc-min-heapsize=1000000)
  endif()
endif()
if(WIN32)
  # The kernels need GCC's vector types, and GCC itself does not align AVX values on this stack.
  if(NOT MINGW OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "On Windows, Lockstep needs Clang with MinGW's libstdc++; see docs/platforms.md")
  endif()
  add_compile_definitions(_WIN32_WINNT=0x0A00 NOMINMAX NOGDI WIN32_LEAN_AND_MEAN)
  # Threads get as much stack as on Linux.
  add_link_options(-pthread LINKER:--stack,8388608)
  # The C++ runtime goes into each program, but not under MSYS2, whose fmt and GoogleTest are DLLs
  # that must share it with the program.
  if(CMAKE_CROSSCOMPILING)
    add_link_options(-static)
  endif()
endif()
if(LOCKSTEP_WERROR)
  add_compile_options(-Werror)
endif()

if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
  add_compile_options(
    $<$<CXX_COMPILER_ID:Clang>:-fsanitize-ignorelist=${CMAKE_CURRENT_LIST_DIR}/unchecked-pointers.txt>)
endif()
if(LOCKSTEP_PRECOMPILE AND NOT WIN32)
  # Programs and libraries can share a precompiled header only if they agree on this.
  add_compile_options(-fPIC)
endif()
if(LOCKSTEP_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  if(LOCKSTEP_TESTS)
    # Tracing every comparison and library helps a long run of a fuzzer, and slows all the tests of
    # its build.
    add_compile_options(-fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth
                        -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_LIST_DIR}/untraced-functions.txt)
  endif()
endif()
