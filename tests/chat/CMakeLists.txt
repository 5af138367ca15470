lockstep_test(chat LINK lockstep_chat)
