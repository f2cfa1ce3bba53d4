# The library and its test programs. tests/cpp/run builds this, and the Python tests here run them.
cmake_minimum_required(VERSION 3.22)
project(phasebake_tests LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(library "${PROJECT_SOURCE_DIR}/../../runtime/cpp")
add_subdirectory("${library}" phasebake)
include_directories("${library}/src")
find_package(doctest REQUIRED)
set(cuda_runner "${library}/src/tensorrt/cuda.cpp" "${library}/src/tensorrt/cuda_runner.cpp")

if(PHASEBAKE_WITH_TENSORRT)
  list(APPEND CMAKE_MODULE_PATH "${library}/cmake")
  find_package(CUDAToolkit REQUIRED)
  find_package(TensorRT REQUIRED)
  # Compiled against every set of headers, even where the library has no builder to link.
  add_library(builder OBJECT "${library}/src/tensorrt/builder.cpp" "${library}/src/tensorrt/library.cpp")
  target_link_libraries(builder PUBLIC phasebake_core TensorRT::runtime CUDA::toolkit)
  if(PHASEBAKE_WITH_BUILDER)
    add_executable(build_probe build_probe.cpp)
    target_link_libraries(build_probe PRIVATE builder phasebake_core TensorRT::parser)
  endif()
  enable_language(CUDA)
  add_executable(gpu_test gpu_test.cu ${cuda_runner} "${library}/src/tensorrt/pixel_kernels.cu")
  target_compile_features(gpu_test PRIVATE cuda_std_17)
  target_link_libraries(gpu_test PRIVATE phasebake_core doctest::doctest CUDA::toolkit)
  return()
endif()

# Most of their time goes to the same few headers, so each is compiled as one file.
set_target_properties(phasebake-run PROPERTIES UNITY_BUILD ON)
set_target_properties(phasebake_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(harness OBJECT harness.cpp)
target_link_libraries(harness PUBLIC doctest::doctest ${CMAKE_DL_LIBS})

add_executable(predictor_test predictor_test.cpp c_interface_test.cpp)
target_link_libraries(predictor_test PRIVATE harness phasebake)

add_executable(feed feed.cpp)
target_link_libraries(feed PRIVATE phasebake)

add_executable(store_probe store_probe.cpp)
target_link_libraries(store_probe PRIVATE phasebake_core)

add_executable(records_probe records_probe.cpp)
target_link_libraries(records_probe PRIVATE phasebake phasebake_core)

add_executable(released_program released_program.cpp)
target_link_libraries(released_program PRIVATE phasebake)

# CUDA's own headers, with a double in place of its library.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(cuda_runner_test cuda_runner_test.cpp fake_cuda.cpp ${cuda_runner})
  target_link_libraries(cuda_runner_test PRIVATE harness phasebake_core CUDA::toolkit)
endif()
