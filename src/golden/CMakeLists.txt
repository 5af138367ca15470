lockstep_layer(golden OPTIMISE COLD LINK lockstep_cpu lockstep_sampling)
