lockstep_layer(options COLD LINK lockstep_model)
