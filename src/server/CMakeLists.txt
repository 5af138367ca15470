lockstep_layer(server COLD LINK lockstep_protocol)
add_subdirectory(page)

# The routes need no socket, so `batch` and the C ABI have them in every build.
set_source_files_properties(http/http_framing.cpp http/http_server.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(LOCKSTEP_SERVER)
  target_link_libraries(lockstep_server PRIVATE Boost::headers OpenSSL::Crypto
                                                $<$<PLATFORM_ID:Windows>:mswsock>)
  target_compile_definitions(lockstep_server INTERFACE LOCKSTEP_SERVER)
else()
  set_source_files_properties(http/gatekeeper.cpp http/http_framing.cpp http/http_server.cpp
                              PROPERTIES HEADER_FILE_ONLY ON)
endif()
