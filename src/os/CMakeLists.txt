lockstep_layer(os OPTIMISE LINK lockstep_base Threads::Threads ${CMAKE_DL_LIBS})
