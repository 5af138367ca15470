file(STRINGS ${PROJECT_SOURCE_DIR}/include/lockstep/lockstep_c.h abi_version
     REGEX "^#define LOCKSTEP_ABI_VERSION ")
string(REGEX MATCH "[0-9]+" abi_version "${abi_version}")
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(LOCKSTEP_ROUTES)
  set(top_layer lockstep_server)
  list(FILTER sources EXCLUDE REGEX "/no_service\\.cpp$")
else()
  set(top_layer lockstep_protocol)
  list(FILTER sources EXCLUDE REGEX "/service\\.cpp$")
endif()
add_library(lockstep_shared SHARED ${sources})
add_library(lockstep::c ALIAS lockstep_shared)
target_include_directories(lockstep_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(lockstep_shared PRIVATE ${top_layer})
lockstep_cold(lockstep_shared)

# It exports the C ABI alone. It is never unloaded, since its threads and thread-local messages may
# outlive a dlclose(); Apple's loader keeps any library that has thread-local variables.
if(WIN32)
  target_compile_options(lockstep_shared PRIVATE "-DLOCKSTEP_API=__declspec(dllexport)")
  target_sources(lockstep_shared PRIVATE ../os/dll/pin.cpp)
  set_source_files_properties(../os/dll/pin.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
elseif(APPLE)
  target_link_options(lockstep_shared PRIVATE LINKER:-exported_symbol,_lockstep_*)
else()
  target_link_options(lockstep_shared PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
  if(NOT LOCKSTEP_SANITIZE)
    target_link_options(lockstep_shared PRIVATE LINKER:--no-undefined)
  endif()
endif()
set_target_properties(
  lockstep_shared
  PROPERTIES OUTPUT_NAME lockstep
             EXPORT_NAME c
             SOVERSION ${abi_version}
             VERSION ${abi_version}.${PROJECT_VERSION}
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
             LINK_DEPENDS ${exports})
