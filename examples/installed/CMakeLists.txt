# A project of its own, which builds two of the examples against an installed Lockstep.
cmake_minimum_required(VERSION 3.22)
project(lockstep_examples LANGUAGES C CXX)

find_package(lockstep 0.1 REQUIRED)

add_executable(hello ../hello.cpp)
target_link_libraries(hello PRIVATE lockstep::lockstep)

add_executable(stream ../stream.c)
target_link_libraries(stream PRIVATE lockstep::c)
