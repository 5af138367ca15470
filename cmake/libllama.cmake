# Looks for an installed libllama, and sets LOCKSTEP_HAS_LIBLLAMA. Nothing links to it: only its
# headers are used here, and src/runners/llama opens it when a model needs it.

cmake_dependent_option(LOCKSTEP_LLAMA "Run other models through libllama, if it is installed"
                       ON "NOT WIN32;NOT LOCKSTEP_STATIC" OFF)
set(LOCKSTEP_HAS_LIBLLAMA OFF)
set(LOCKSTEP_HAS_LIBMTMD OFF)  # its companion for images and audio
if(LOCKSTEP_LLAMA)
  find_package(llama CONFIG QUIET)
endif()
if(NOT llama_FOUND)
  return()
endif()

# llama.cpp's packages carry no usable version, so this looks for the newest call that we need.
file(STRINGS ${LLAMA_INCLUDE_DIR}/llama.h is_recent REGEX "llama_model_n_embd_out")
if(is_recent AND LLAMA_SHARED_LIB)
  set(LOCKSTEP_HAS_LIBLLAMA ON)
  if(EXISTS ${LLAMA_INCLUDE_DIR}/mtmd.h)
    file(STRINGS ${LLAMA_INCLUDE_DIR}/mtmd.h has_decoder_pos REGEX "mtmd_image_tokens_get_decoder_pos")
  endif()
  if(has_decoder_pos AND LOCKSTEP_MEDIA)
    set(LOCKSTEP_HAS_LIBMTMD ON)
  endif()
else()
  message(WARNING "Leaving out ${llama_LIBRARY}, which is too old or is not a shared library")
endif()

# A conda environment brings its own curl, OpenSSL and C++ runtime, and linking to those would tie
# the program to it. So unless the compiler is from there too, its prefix is searched last.
file(REAL_PATH ${LLAMA_INCLUDE_DIR}/.. llama_prefix)
cmake_path(IS_PREFIX llama_prefix ${CMAKE_CXX_COMPILER} holds_compiler)
if(EXISTS ${llama_prefix}/conda-meta AND NOT holds_compiler)
  cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST from_environment)
  set(other_prefixes "")
  foreach(prefix IN LISTS CMAKE_PREFIX_PATH from_environment)
    file(REAL_PATH "${prefix}" real_prefix)
    if(NOT real_prefix STREQUAL llama_prefix)
      list(APPEND other_prefixes ${prefix})
    endif()
  endforeach()
  set(CMAKE_PREFIX_PATH "${other_prefixes}")
  unset(ENV{CMAKE_PREFIX_PATH})
  list(APPEND CMAKE_SYSTEM_PREFIX_PATH ${llama_prefix})
endif()
