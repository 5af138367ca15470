lockstep_test(text LINK lockstep_text)

# The reference for the Unicode tables. Without it, the tests that compare with it skip.
find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc QUIET IMPORTED_TARGET libutf8proc)
if(utf8proc_FOUND AND NOT CMAKE_CROSSCOMPILING)
  target_link_libraries(test_text PRIVATE PkgConfig::utf8proc)
  set_source_files_properties(unicode_test.cpp PROPERTIES COMPILE_DEFINITIONS HAS_UTF8PROC)
endif()
