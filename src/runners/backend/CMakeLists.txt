lockstep_layer(backend COLD LINK lockstep_cpu lockstep_llama lockstep_engine)
