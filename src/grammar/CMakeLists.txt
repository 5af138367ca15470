lockstep_layer(grammar OPTIMISE LINK lockstep_tokenizer)
