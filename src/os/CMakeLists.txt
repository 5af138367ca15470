# The headers are the same on every system. Each folder implements a part of them for some systems.
if(WIN32)
  set(folders windows)
  set(libraries ws2_32)
elseif(APPLE)
  set(folders posix apple)
else()
  set(folders posix linux)
endif()
lockstep_layer(os OPTIMISE FOLDERS ${CMAKE_CURRENT_SOURCE_DIR} ${folders}
               LINK lockstep_base Threads::Threads ${CMAKE_DL_LIBS} ${libraries})

if(LOCKSTEP_HWLOC)
  target_sources(lockstep_os PRIVATE hwloc/domains.cpp)
  target_link_libraries(lockstep_os PUBLIC PkgConfig::hwloc)
else()
  target_sources(lockstep_os PRIVATE hwloc/absent.cpp)
endif()

# What only the program needs stays out of the library, and so does libedit.
if(LOCKSTEP_CLI)
  list(GET folders 0 family)
  add_library(lockstep_os_program OBJECT ${family}/program/terminal_editor.cpp)
  target_link_libraries(lockstep_os_program PUBLIC lockstep_os $<TARGET_NAME_IF_EXISTS:PkgConfig::edit>)
  lockstep_cold(lockstep_os_program)
endif()
if(LOCKSTEP_CLI AND WIN32)
  # The resource compiler takes none of the C++ compiler's options.
  add_library(lockstep_manifest OBJECT windows/program/lockstep.rc)
  set_target_properties(lockstep_manifest PROPERTIES COMPILE_OPTIONS "")
  set_source_files_properties(windows/program/lockstep.rc PROPERTIES
                              OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/windows/program/lockstep.manifest)
  target_sources(lockstep_os_program INTERFACE $<TARGET_OBJECTS:lockstep_manifest>)
endif()
