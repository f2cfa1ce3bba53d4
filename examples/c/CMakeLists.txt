cmake_minimum_required(VERSION 3.22)
project(count LANGUAGES C)

find_package(phasebake REQUIRED)

add_executable(count count.c)
target_link_libraries(count PRIVATE phasebake::phasebake)
