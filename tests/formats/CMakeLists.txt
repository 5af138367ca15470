lockstep_test(formats LINK lockstep_hub lockstep_media)
