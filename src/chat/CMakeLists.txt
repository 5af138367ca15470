lockstep_layer(chat LINK lockstep_engine)
