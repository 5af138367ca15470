lockstep_layer(formats LINK lockstep_base)
if(LOCKSTEP_DOWNLOADS)
  target_link_libraries(lockstep_formats PUBLIC CURL::libcurl OpenSSL::Crypto)
else()
  target_compile_definitions(lockstep_formats PRIVATE LOCKSTEP_NO_DOWNLOADS)
  set_source_files_properties(hub/http.cpp hub/partial_blob.cpp hub/remote.cpp
                              PROPERTIES HEADER_FILE_ONLY ON)
endif()

# Every weight passes through these loops at load, and GCC vectorises them only at -O3.
set_source_files_properties(quant.cpp quant_search.cpp PROPERTIES COMPILE_OPTIONS -O3
                                                                  SKIP_UNITY_BUILD_INCLUSION ON)
