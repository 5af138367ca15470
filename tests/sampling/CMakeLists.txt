lockstep_test(sampling LINK lockstep_golden)
