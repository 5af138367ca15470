lockstep_layer(cpu OPTIMISE LINK lockstep_model)
