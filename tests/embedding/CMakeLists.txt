lockstep_test(embedding LINK lockstep_protocol)
