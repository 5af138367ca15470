lockstep_test(runners LINK lockstep_api)
set_target_properties(test_runners PROPERTIES UNITY_BUILD ON)
