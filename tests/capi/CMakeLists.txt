lockstep_test(capi LINK lockstep::c lockstep_formats)

# A locale with a decimal comma, so that none has to be installed for the whole system.
find_program(LOCALEDEF localedef)
set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
if(LOCALEDEF AND CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT EXISTS ${locales}/de_DE/LC_NUMERIC)
  file(MAKE_DIRECTORY ${locales})
  execute_process(COMMAND ${LOCALEDEF} -i de_DE -f ISO-8859-1 ${locales}/de_DE ERROR_QUIET)
endif()
target_compile_definitions(test_capi PRIVATE LOCALES="${locales}")
