# Makes fmt::fmt from Debian's headers, for a build that cannot use its shared library.

add_library(lockstep_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt_library.cpp)
add_library(fmt::fmt ALIAS lockstep_fmt)
