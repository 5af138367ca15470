lockstep_test(chat LINK lockstep_protocol)
