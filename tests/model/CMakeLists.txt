lockstep_test(model LINK lockstep_cpu)
