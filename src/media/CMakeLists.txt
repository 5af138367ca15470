lockstep_layer(media OPTIMISE LINK lockstep_kernels OpenSSL::Crypto)
