# `scripts/benchmark frames cpp` builds and runs this.
cmake_minimum_required(VERSION 3.22)
project(phasebake_benchmark LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(library "${PROJECT_SOURCE_DIR}/../../../runtime/cpp")
list(APPEND CMAKE_MODULE_PATH "${library}/cmake")
add_subdirectory("${library}" phasebake EXCLUDE_FROM_ALL)
find_package(OnnxRuntime REQUIRED)
find_package(OpenCV 4 REQUIRED COMPONENTS core imgproc)

add_executable(frames frames.cpp "${library}/src/ort_session.cpp")
target_include_directories(frames PRIVATE "${library}/src")
target_link_libraries(frames PRIVATE phasebake_core OnnxRuntime::OnnxRuntime ${OpenCV_LIBS})
