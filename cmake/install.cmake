# The components are `program`, `runtime` (the C ABI's shared library) and `development` (headers,
# the C++ library, and the files for find_package and pkg-config).

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
set(generated ${PROJECT_BINARY_DIR}/install-files)

if(LOCKSTEP_CLI)
  install(TARGETS lockstep RUNTIME COMPONENT program)
endif()

install(TARGETS lockstep_shared EXPORT lockstep-c
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        RUNTIME COMPONENT runtime ARCHIVE COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

list(TRANSFORM library_layers REPLACE "^(.*/)?(.+)$" "lockstep_\\2" OUTPUT_VARIABLE layer_targets)
if(TARGET lockstep_fmt)
  list(PREPEND layer_targets lockstep_fmt)
endif()
set_target_properties(lockstep_protocol PROPERTIES EXPORT_NAME lockstep)
install(TARGETS ${layer_targets} EXPORT lockstep-cxx
        ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

install(DIRECTORY include/lockstep TYPE INCLUDE COMPONENT development)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright COMPONENT runtime)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT development)

# find_package. The C++ API may change with the minor version until 1.0.
install(EXPORT lockstep-c NAMESPACE lockstep:: DESTINATION ${package_dir} COMPONENT development)
install(EXPORT lockstep-cxx NAMESPACE lockstep:: DESTINATION ${package_dir} COMPONENT development)
configure_file(cmake/lockstep-config.cmake.in ${generated}/lockstep-config.cmake @ONLY)
write_basic_package_version_file(${generated}/lockstep-config-version.cmake
                                 COMPATIBILITY SameMinorVersion)
install(FILES ${generated}/lockstep-config.cmake ${generated}/lockstep-config-version.cmake
        DESTINATION ${package_dir} COMPONENT development)

# pkg-config. Its paths start from the file itself, so that --prefix and a moved tree work.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(REVERSE layer_targets)
list(JOIN layer_targets " -l" pc_layers)
if(LOCKSTEP_HWLOC)
  set(pc_hwloc hwloc)
endif()
if(WIN32)
  set(pc_system -lws2_32)
else()
  set(pc_system -ldl)
endif()
if(LOCKSTEP_DOWNLOADS)
  set(pc_downloads "libcurl libcrypto")
endif()
if(LOCKSTEP_MEDIA)
  set(pc_media "libcrypto libjpeg libpng libwebpdemux libwebp")
endif()
if(LOCKSTEP_SOUNDS)
  string(APPEND pc_media " sndfile libmpg123 ogg")
endif()
foreach(name lockstep.pc lockstep-cxx.pc)
  configure_file(cmake/${name}.in ${generated}/${name} @ONLY)
  install(FILES ${generated}/${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT development)
endforeach()

# `cpack` in the build folder makes one .deb of all three components and the service.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Lockstep project")
set(CPACK_PACKAGE_DESCRIPTION "The command line, the server, and the C and C++ libraries.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${generated}/triggers)
file(WRITE ${generated}/triggers "activate-noawait ldconfig\n")
# The unit and its settings have fixed places, so they go in the .deb and in no other prefix.
if(LOCKSTEP_CLI AND LOCKSTEP_SERVER)
  install(FILES packaging/lockstep.service DESTINATION /lib/systemd/system
          COMPONENT service EXCLUDE_FROM_ALL)
  install(FILES packaging/lockstep.conf DESTINATION /etc/lockstep COMPONENT service EXCLUDE_FROM_ALL)
  set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} lockstep ALL /
                                   ${PROJECT_BINARY_DIR} lockstep service /)
  file(WRITE ${generated}/conffiles "/etc/lockstep/lockstep.conf\n")
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${generated}/conffiles
       ${PROJECT_SOURCE_DIR}/packaging/prerm)
endif()
if(LOCKSTEP_DOWNLOADS)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
endif()
# What a program that links the C++ library needs.
string(JOIN ", " CPACK_DEBIAN_PACKAGE_SUGGESTS pkgconf libcurl4-openssl-dev libfmt-dev libhwloc-dev
       libjpeg-dev libmpg123-dev libogg-dev libpcre2-dev libpng-dev libsndfile1-dev libssl-dev
       libwebp-dev libxxhash-dev)
include(CPack)
