# Links every program with archives alone. They are Debian's, and so is the C library.

# Debian has no archives of Kerberos, LDAP, RTMP and udev, which libcurl and hwloc refer to.
# Lockstep uses none of them, so their names stand for functions that fail.
execute_process(COMMAND ${CMAKE_NM} --undefined-only ${CURL_LIBRARY} ${hwloc_LINK_LIBRARIES}
                OUTPUT_VARIABLE references ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U (gss|GSS|ldap|ber|RTMP|udev)_[A-Za-z0-9_]+" absent "${references}")
list(REMOVE_DUPLICATES absent)
list(TRANSFORM absent REPLACE " U (udev.+)" "LINKER:--defsym=\\1=lockstep_no_object")
list(TRANSFORM absent REPLACE " U (.+)" "LINKER:--defsym=\\1=lockstep_unavailable")

add_library(lockstep_static_program OBJECT src/os/static/program.cpp)
add_dependencies(lockstep_base lockstep_static_program)
target_link_libraries(lockstep_base INTERFACE $<TARGET_OBJECTS:lockstep_static_program>)
target_link_options(lockstep_base INTERFACE -static -fuse-ld=lld ${absent})
# These are what the archives that Lockstep uses need in turn.
target_link_libraries(lockstep_base INTERFACE ssl crypto ssh2 nghttp2 psl idn2 unistring brotlidec
                                              brotlicommon zstd z tinfo bsd md)
