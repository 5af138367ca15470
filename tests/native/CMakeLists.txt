lockstep_test(native LINK lockstep_golden)
