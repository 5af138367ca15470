lockstep_test(formats LINK lockstep_hub lockstep_media)
foreach(option LOCKSTEP_MEDIA LOCKSTEP_SOUNDS LOCKSTEP_STB)
  target_compile_definitions(test_formats PRIVATE ${option}=$<IF:$<BOOL:${${option}}>,true,false>)
endforeach()
