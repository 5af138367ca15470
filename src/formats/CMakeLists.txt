lockstep_layer(formats LINK lockstep_os)

# Every weight passes through these loops at load, and GCC vectorises them only at -O3.
set_source_files_properties(
  codebook.cpp quant.cpp quant_search.cpp
  PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Unoptimised>>:-O3>
             SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
