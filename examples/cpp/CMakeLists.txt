cmake_minimum_required(VERSION 3.22)
project(segment LANGUAGES CXX)

find_package(phasebake REQUIRED)
find_package(OpenCV REQUIRED COMPONENTS core imgcodecs imgproc)

add_executable(segment segment.cpp)
target_link_libraries(segment PRIVATE phasebake::phasebake ${OpenCV_LIBS})
