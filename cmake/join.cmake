# Compiles most layers as two files, one optimised and one not, for builds that are made once and
# tested. The layers share two fifths of their functions, which are templates of the standard
# library, so this nearly halves the time. It takes about 5 GB, and any edit compiles all again.

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")

# The kernels have flags of their own, and the others bring the macros of a system's or a
# library's headers.
set(joined_layers ${library_layers})
list(REMOVE_ITEM joined_layers kernels os hub media runners/llama)
list(TRANSFORM joined_layers REPLACE "^(.*/)?(.+)$" "lockstep_\\2")

foreach(layer ${joined_layers})
  get_target_property(options ${layer} COMPILE_OPTIONS)
  if(CMAKE_BUILD_TYPE STREQUAL "Debug" AND "$<$<CONFIG:Debug>:-O1>" IN_LIST options)
    set(kind OPTIMISE)
  else()
    set(kind "")
  endif()
  set(joined lockstep_joined${kind})
  if(NOT TARGET ${joined})
    add_library(${joined} STATIC)
    target_compile_options(${joined} PRIVATE $<$<BOOL:${kind}>:-O1>)
    set_target_properties(${joined} PROPERTIES UNITY_BUILD ON)
    lockstep_precompile(${joined} ${kind})
  endif()

  # The layer keeps any source that must be compiled alone.
  set(kept ${PROJECT_BINARY_DIR}/empty.cpp)
  get_target_property(sources ${layer} SOURCES)
  foreach(source ${sources})
    get_source_file_property(is_alone ${source} TARGET_DIRECTORY ${layer} SKIP_UNITY_BUILD_INCLUSION)
    if(is_alone)
      list(APPEND kept ${source})
    else()
      target_sources(${joined} PRIVATE ${source})
    endif()
  endforeach()
  set_target_properties(${layer} PROPERTIES SOURCES "${kept}")

  target_compile_definitions(${joined} PRIVATE $<TARGET_PROPERTY:${layer},COMPILE_DEFINITIONS>)
  target_include_directories(${joined} PRIVATE $<TARGET_PROPERTY:${layer},INCLUDE_DIRECTORIES>)
  target_link_libraries(${joined} PRIVATE ${layer})
  target_link_libraries(${layer} INTERFACE ${joined})
endforeach()
