# Each example is one file that includes the public headers alone.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE lockstep::lockstep)
endforeach()

enable_language(C)
add_executable(example_stream stream.c)
target_link_libraries(example_stream PRIVATE lockstep::c)
set_target_properties(example_stream PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF UNITY_BUILD OFF)
