lockstep_test(kernels LINK lockstep_kernels)
