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
