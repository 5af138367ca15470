# Tracing the kernels' loops would slow a fuzzer down, and lead it to no new input.
if(LOCKSTEP_FUZZ)
  add_compile_options(-fno-sanitize=fuzzer-no-link -Wno-unused-command-line-argument)
endif()

file(GLOB shared_sources CONFIGURE_DEPENDS *.cpp)
add_library(lockstep_kernels STATIC ${shared_sources})
target_link_libraries(lockstep_kernels PUBLIC lockstep_formats)
target_compile_options(lockstep_kernels PRIVATE -O2)

# Compiles a folder into the namespace lockstep::kernels::NAME. It is always optimised, so that no
# shared inline function is left out of line with instructions that another processor lacks.
function(lockstep_instruction_set name folder)
  file(GLOB isa_sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(lockstep_isa_${name} OBJECT ${isa_sources})
  target_include_directories(lockstep_isa_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(lockstep_isa_${name} PRIVATE LOCKSTEP_ISA=${name})
  target_compile_options(lockstep_isa_${name} PRIVATE -O2 ${ARGN})
  if(LOCKSTEP_SANITIZE)
    target_compile_options(lockstep_isa_${name} PRIVATE -DLOCKSTEP_SANITIZED -fno-unroll-loops)
  endif()
  target_sources(lockstep_kernels PRIVATE $<TARGET_OBJECTS:lockstep_isa_${name}>)
  target_compile_definitions(lockstep_kernels PRIVATE LOCKSTEP_BUILT_${name})
endfunction()

# A build with precompiled headers is for tests, and runs only where it is built. To save time it
# leaves out a set whose flag this processor lacks. The sets do not differ in how they use threads,
# so TSan needs none.
function(lockstep_newer_instruction_set processor_flag)
  if(LOCKSTEP_PRECOMPILE AND EXISTS /proc/cpuinfo)
    file(STRINGS /proc/cpuinfo has_flag REGEX "^flags.* ${processor_flag}( |$)")
    if(has_flag STREQUAL "" OR LOCKSTEP_SANITIZE STREQUAL "thread")
      return()
    endif()
  endif()
  lockstep_instruction_set(${ARGN})
endfunction()

# TSan runs the processor's best set, and instrumenting the portable one is slow.
if(LOCKSTEP_SANITIZE STREQUAL "thread")
  set(portable -fno-sanitize=thread)
endif()
lockstep_instruction_set(portable isa ${portable})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  # Clang's default order of instructions costs a Zen 3 about 3%. No Intel core has been timed.
  set(tuning $<$<AND:$<CXX_COMPILER_ID:Clang>,$<CONFIG:Release>>:-mtune=znver3>)
  lockstep_instruction_set(avx2 isa ${avx2} ${tuning})
  lockstep_newer_instruction_set(avx_vnni avxvnni avxvnni ${avx2} -mavxvnni)
  lockstep_newer_instruction_set(avx512_vnni avx512vnni isa ${avx512} -mavx512vnni)
  # This is the same code but for its dot products, so a sanitized build takes only one of the two.
  if(NOT (LOCKSTEP_SANITIZE AND EXISTS /proc/cpuinfo AND TARGET lockstep_isa_avx512vnni))
    lockstep_newer_instruction_set(avx512vl avx512 isa ${avx512})
  endif()
  lockstep_newer_instruction_set(amx_int8 amx amx ${avx512})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  lockstep_instruction_set(neon isa -march=armv8.2-a+dotprod)
  lockstep_instruction_set(i8mm isa -march=armv8.2-a+dotprod+i8mm)
endif()
