lockstep_layer(jinja LINK lockstep_text lockstep_kernels)
