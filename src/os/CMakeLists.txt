lockstep_layer(os OPTIMISE LINK lockstep_base PkgConfig::hwloc Threads::Threads ${CMAKE_DL_LIBS})
