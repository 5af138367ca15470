# One libFuzzer target for each reader of outside input.
lockstep_programs(fuzz -fsanitize=fuzzer)
