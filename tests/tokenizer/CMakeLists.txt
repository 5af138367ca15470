lockstep_test(tokenizer LINK lockstep_text)
