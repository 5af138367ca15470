lockstep_layer(kernels OPTIMISE LINK lockstep_formats)
