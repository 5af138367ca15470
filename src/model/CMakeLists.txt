lockstep_layer(model OPTIMISE LINK lockstep_kernels)
