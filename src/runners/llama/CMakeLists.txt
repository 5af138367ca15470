lockstep_layer(llama COLD LINK lockstep_common)

get_target_property(sources lockstep_llama SOURCES)
if(NOT LOCKSTEP_HAS_LIBLLAMA)
  set_target_properties(lockstep_llama PROPERTIES
                        SOURCES "absent.cpp;backend.cpp;device_fit.cpp;media/absent.cpp")
  return()
endif()
list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
if(NOT LOCKSTEP_HAS_LIBMTMD)
  list(FILTER sources EXCLUDE REGEX "/llama/media/[^/]*$")
  list(APPEND sources media/absent.cpp)
endif()
set_target_properties(lockstep_llama PROPERTIES SOURCES "${sources}")

# A folder of llama.cpp's headers alone, since theirs may hold another fmt than the one we link.
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
file(GLOB originals ${LLAMA_INCLUDE_DIR}/llama.h ${LLAMA_INCLUDE_DIR}/gg*.h
                    ${LLAMA_INCLUDE_DIR}/mtmd*.h)
foreach(original ${originals})
  cmake_path(GET original FILENAME name)
  configure_file(${original} ${headers}/${name} COPYONLY)
endforeach()
target_include_directories(lockstep_llama SYSTEM PRIVATE ${headers})

if(NOT GGML_BACKEND_DL)
  set(backends "")
elseif(GGML_BACKEND_DIR)
  set(backends ${GGML_BACKEND_DIR})
else()
  set(backends ${LLAMA_BIN_DIR})
endif()
cmake_path(GET llama_LIBRARY PARENT_PATH folder)

# The library tells only ggml's commit at run time. That does not identify libllama if it was built
# outside git, from edited sources or on a separate ggml, so then its file's size must match too.
set(bytes 0)
if(GGML_BUILD_COMMIT STREQUAL "unknown" OR NOT GGML_BUILD_COMMIT STREQUAL LLAMA_BUILD_COMMIT)
  file(SIZE ${llama_LIBRARY} bytes)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${llama_LIBRARY})
endif()
target_compile_definitions(
  lockstep_llama PRIVATE LOCKSTEP_LLAMA_FOLDER="${folder}" LOCKSTEP_LLAMA_BACKENDS="${backends}"
                            LOCKSTEP_LLAMA_COMMIT="${GGML_BUILD_COMMIT}" LOCKSTEP_LLAMA_BYTES=${bytes}
                            LOCKSTEP_LIBRARY_SUFFIX="${CMAKE_SHARED_LIBRARY_SUFFIX}")
