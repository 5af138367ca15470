lockstep_test(base LINK lockstep_base)
