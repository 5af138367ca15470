lockstep_test(runners LINK lockstep_protocol)
set_target_properties(test_runners PROPERTIES UNITY_BUILD ON)
