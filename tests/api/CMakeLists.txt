lockstep_test(api LINK lockstep_protocol)
