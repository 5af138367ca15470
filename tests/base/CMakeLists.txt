lockstep_test(base LINK lockstep_os)
