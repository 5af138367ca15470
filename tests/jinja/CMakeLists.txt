lockstep_test(jinja LINK lockstep_jinja)
