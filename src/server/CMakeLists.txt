lockstep_layer(server COLD LINK lockstep_protocol)
add_subdirectory(page)

# The routes need no socket, so `batch` and the C ABI have them in every build.
set_source_files_properties(http/http_framing.cpp http/http_server.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(LOCKSTEP_SERVER)
  target_link_libraries(lockstep_server PRIVATE Boost::headers OpenSSL::Crypto
                                                $<$<PLATFORM_ID:Windows>:mswsock>)
  target_compile_definitions(lockstep_server INTERFACE LOCKSTEP_SERVER)
  # Boost 1.74 does not know that libc++ has this, and asks for what C++20 removed.
  set_source_files_properties(http/http_framing.cpp http/http_server.cpp
                              PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_HAS_STD_INVOKE_RESULT)
else()
  set_source_files_properties(http/gatekeeper.cpp http/http_framing.cpp http/http_server.cpp
                              PROPERTIES HEADER_FILE_ONLY ON)
endif()
