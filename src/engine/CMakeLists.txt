lockstep_layer(engine LINK lockstep_drafting)
