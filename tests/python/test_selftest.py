"""`lockstep selftest`, and the same call in the package."""

import lockstep as ls


def test_the_program_and_the_package_pass_on_the_same_instruction_sets(lockstep):
    report = ls.selftest()
    assert report["passed"] is True and report["arithmetic_version"] == 1
    assert lockstep.json("selftest") == report
    sets = report["instruction_sets"]
    assert sets[0]["isa"] == "portable"
    assert [line.split() for line in lockstep("selftest").stdout.splitlines()] == [
        [one["isa"], "passed", str(one["checks"]), "checks"] for one in sets
    ]
