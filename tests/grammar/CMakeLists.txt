lockstep_test(grammar LINK lockstep_grammar)
