lockstep_layer(grammar LINK lockstep_text)
