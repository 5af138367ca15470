lockstep_layer(jinja LINK lockstep_kernels)
