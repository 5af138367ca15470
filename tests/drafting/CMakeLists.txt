lockstep_test(drafting LINK lockstep_drafting)
