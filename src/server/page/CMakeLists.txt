# Joins the page's files into one document, and adds it to the server as a string.

function(read_files result)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(joined "")
  foreach(name ${ARGN})
    file(READ ${name} text)
    string(APPEND joined "${text}")
  endforeach()
  set(${result} "${joined}" PARENT_SCOPE)
endfunction()

# A Content-Security-Policy names a script by its SHA-256 in base 64, which CMake cannot write.
function(policy_hash result text)
  set(digits ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  string(SHA256 hex "${text}")
  set(encoded "")
  foreach(index RANGE 42)
    math(EXPR start "${index} * 6 / 4")
    string(SUBSTRING ${hex}0 ${start} 2 byte)
    math(EXPR value "(0x${byte} >> (2 - ${index} * 6 % 4)) & 63")
    string(SUBSTRING ${digits} ${value} 1 digit)
    string(APPEND encoded ${digit})
  endforeach()
  set(${result} ${encoded}= PARENT_SCOPE)
endfunction()

# The scripts become one module, so each may use the names of those before it.
read_files(script dom.js storage.js api.js markdown.js settings.js models.js tokens.js answer.js
           text_files.js attachments.js turn_view.js conversations.js export.js chat.js)
read_files(style theme.css layout.css conversation.css)
read_files(template index.html)
policy_hash(script_hash "${script}")
policy_hash(style_hash "${style}")
string(CONFIGURE "${template}" html @ONLY)

configure_file(page.cpp.in page.cpp @ONLY)
target_sources(lockstep_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
