# One libFuzzer target for each reader of outside input.
lockstep_programs(fuzz -fsanitize=fuzzer)
foreach(target fuzz_adapter fuzz_drafter fuzz_routes fuzz_saved_result)
  target_compile_definitions(${target} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
endforeach()
