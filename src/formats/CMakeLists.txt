lockstep_layer(formats OPTIMISE LINK lockstep_base)
