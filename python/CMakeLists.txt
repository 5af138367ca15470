# What a wheel holds besides the Python sources. A wheel has no symbolic links, so the library goes
# in once, under the name that the package opens.
install(PROGRAMS $<TARGET_FILE:lockstep_shared> DESTINATION lockstep
        RENAME liblockstep${CMAKE_SHARED_LIBRARY_SUFFIX} COMPONENT python)
install(TARGETS lockstep RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
