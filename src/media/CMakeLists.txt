lockstep_layer(media OPTIMISE LINK lockstep_kernels)

# media_part(OPTION LIBRARIES targets... SOURCES files...)
# Without LOCKSTEP_OPTION, the sources are left out, and codecs/absent.cpp stands for them.
function(media_part option)
  cmake_parse_arguments(ARG "" "" "LIBRARIES;SOURCES" ${ARGN})
  if(LOCKSTEP_${option})
    target_link_libraries(lockstep_media PRIVATE ${ARG_LIBRARIES})
  else()
    target_compile_definitions(lockstep_media PRIVATE LOCKSTEP_NO_${option})
    set_source_files_properties(${ARG_SOURCES} PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endfunction()

media_part(MEDIA LIBRARIES PkgConfig::pictures OpenSSL::Crypto
           SOURCES codecs/jpeg.cpp codecs/png.cpp codecs/pnm.cpp codecs/webp.cpp)
media_part(SOUNDS LIBRARIES PkgConfig::sounds
           SOURCES codecs/mp3.cpp codecs/ogg.cpp codecs/sndfile.cpp)
media_part(STB SOURCES codecs/stb.cpp)
if(LOCKSTEP_STB)
  target_include_directories(lockstep_media SYSTEM PRIVATE ${STB_INCLUDE_DIR})
endif()
