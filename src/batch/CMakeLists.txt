lockstep_layer(batch COLD LINK lockstep_server)
