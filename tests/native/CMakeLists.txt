lockstep_test(native LINK lockstep_cpu)
