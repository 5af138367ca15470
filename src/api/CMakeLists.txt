lockstep_layer(api LINK lockstep_chat)
