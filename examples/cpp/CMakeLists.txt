cmake_minimum_required(VERSION 3.22)
project(overlay LANGUAGES CXX)

find_package(phasebake REQUIRED)
find_package(OpenCV 4 REQUIRED COMPONENTS core videoio)

add_executable(overlay overlay.cpp)
target_link_libraries(overlay PRIVATE phasebake::phasebake ${OpenCV_LIBS})
