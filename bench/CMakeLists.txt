# Microbenchmarks. The scripts beside them compare whole engines.
lockstep_programs(bench)
