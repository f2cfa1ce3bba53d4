cmake_minimum_required(VERSION 3.22)

# One version for the Python package and this library.
file(STRINGS "${CMAKE_CURRENT_SOURCE_DIR}/../version.py" version_line REGEX "^VERSION")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(phasebake VERSION ${version} DESCRIPTION "Run phase-marginalized dense Vision Transformers" LANGUAGES CXX)

option(PHASEBAKE_WITH_ONNXRUNTIME "The ONNX Runtime backends" ON)
option(PHASEBAKE_WITH_OPENVINO "The OpenVINO backend" OFF)
option(PHASEBAKE_WITH_TENSORRT "The TensorRT backend" OFF)
option(PHASEBAKE_WITH_BUILDER "Let the TensorRT backend build engines (needs TensorRT's ONNX parser)" ON)
option(PHASEBAKE_FOR_JETSON "Compile the pixel kernels for Jetsons alone" OFF)
option(PHASEBAKE_BUILD_RUN "The phasebake-run program (needs OpenCV and CLI11)" ON)

if(NOT PHASEBAKE_WITH_ONNXRUNTIME AND NOT PHASEBAKE_WITH_OPENVINO AND NOT PHASEBAKE_WITH_TENSORRT)
  message(FATAL_ERROR "Turn on PHASEBAKE_WITH_ONNXRUNTIME, PHASEBAKE_WITH_OPENVINO or PHASEBAKE_WITH_TENSORRT.")
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(nlohmann_json 3.10 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
if(PHASEBAKE_WITH_TENSORRT)
  # This finds /usr/local/cuda, whose nvcc JetPack leaves off the PATH.
  find_package(CUDAToolkit 12 REQUIRED)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for each generation, since a driver older than the toolkit cannot compile its PTX.
    # The last also keeps its PTX, for GPUs to come.
    set(architectures 75-real 80-real 87-real)
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
      list(APPEND architectures 90-real 100-real 110-real 120)
    elseif(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
      list(APPEND architectures 90-real 100-real 120)
    else()
      list(APPEND architectures 90)
    endif()
    if(PHASEBAKE_FOR_JETSON)
      list(FILTER architectures INCLUDE REGEX "^(87|110)")  # Orin and Thor
    endif()
    set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPUs to compile the pixel kernels for")
  endif()
  enable_language(CUDA)
endif()

# All that needs no backend. A target of its own, so that phasebake-run and the tests can link it.
add_library(phasebake_core STATIC
  src/agreement.cpp src/compiled_cache.cpp src/engine_store.cpp src/files.cpp src/log.cpp src/manifest.cpp
  src/manifest_lookup.cpp src/proof.cpp src/reference.cpp src/request.cpp
  src/framing/colour.cpp src/framing/framer.cpp src/framing/geometry.cpp src/framing/resampler.cpp
  src/framing/scaler.cpp)
target_include_directories(phasebake_core PUBLIC include)
target_link_libraries(phasebake_core PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)

# Shared, so that a program that links it needs none of its dependencies at build time.
add_library(phasebake SHARED
  src/bundle.cpp src/classes.cpp src/predictor.cpp src/stage.cpp src/c/functions.cpp src/c/translate.cpp)
add_library(phasebake::phasebake ALIAS phasebake)
# Raise the soname only if a C program built earlier would break. exports.map has the C++ interface's version.
set(exports "${PROJECT_SOURCE_DIR}/src/exports.map")
set_target_properties(phasebake PROPERTIES SOVERSION 2 VERSION 2.${PROJECT_VERSION} LINK_DEPENDS "${exports}")
target_compile_features(phasebake PUBLIC cxx_std_17)
target_include_directories(phasebake PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(phasebake PRIVATE phasebake_core)
target_link_options(phasebake PRIVATE LINKER:--no-undefined "LINKER:--version-script=${exports}")
target_compile_definitions(phasebake PRIVATE
  PHASEBAKE_VERSION="${PROJECT_VERSION}"
  PHASEBAKE_WITH_ONNXRUNTIME=$<BOOL:${PHASEBAKE_WITH_ONNXRUNTIME}>
  PHASEBAKE_WITH_OPENVINO=$<BOOL:${PHASEBAKE_WITH_OPENVINO}>
  PHASEBAKE_WITH_TENSORRT=$<BOOL:${PHASEBAKE_WITH_TENSORRT}>
  PHASEBAKE_WITH_BUILDER=$<BOOL:${PHASEBAKE_WITH_BUILDER}>)

if(PHASEBAKE_WITH_ONNXRUNTIME)
  find_package(OnnxRuntime REQUIRED)
  target_sources(phasebake PRIVATE src/ort_session.cpp)
  target_link_libraries(phasebake PRIVATE OnnxRuntime::OnnxRuntime)
endif()

if(PHASEBAKE_WITH_OPENVINO)
  set(wheel lib/python*/site-packages/openvino/cmake)
  file(GLOB wheels "$ENV{VIRTUAL_ENV}/${wheel}" "${PROJECT_SOURCE_DIR}/../../.venv/${wheel}")
  find_package(OpenVINO 2026.3 REQUIRED COMPONENTS Runtime HINTS ${wheels})
  target_sources(phasebake PRIVATE src/openvino/session.cpp)
  target_link_libraries(phasebake PRIVATE openvino::runtime)
endif()

if(PHASEBAKE_WITH_TENSORRT)
  find_package(TensorRT REQUIRED)
  target_sources(phasebake PRIVATE
    src/tensorrt/cuda.cpp src/tensorrt/cuda_runner.cpp src/tensorrt/library.cpp src/tensorrt/session.cpp
    src/tensorrt/pixel_kernels.cu)
  set_target_properties(phasebake PROPERTIES
    CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY None CUDA_VISIBILITY_PRESET hidden)
  target_link_libraries(phasebake PRIVATE TensorRT::runtime CUDA::cudart)
  if(PHASEBAKE_WITH_BUILDER)
    find_package(TensorRT REQUIRED COMPONENTS parser)
    target_sources(phasebake PRIVATE src/tensorrt/builder.cpp)
    target_link_libraries(phasebake PRIVATE TensorRT::parser)
  endif()
endif()

if(PHASEBAKE_BUILD_RUN)
  find_package(CLI11 2 REQUIRED)
  find_package(OpenCV 4 REQUIRED COMPONENTS core imgcodecs)
  add_executable(phasebake-run tools/bench.cpp tools/main.cpp tools/predict.cpp tools/validate.cpp)
  target_link_libraries(phasebake-run PRIVATE
    phasebake phasebake_core CLI11::CLI11 nlohmann_json::nlohmann_json ${OpenCV_LIBS})
endif()

include(cmake/Install.cmake)
