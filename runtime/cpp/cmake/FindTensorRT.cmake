# Finds the user's TensorRT or TensorRT-RTX: under TensorRT_ROOT, or where JetPack and apt put it.
# TensorRT_INCLUDE_DIR, TensorRT_LIBRARY and TensorRT_PARSER_LIBRARY name the parts one by one.
# Defines TensorRT::runtime and, for the component "parser", TensorRT::parser.

find_path(TensorRT_INCLUDE_DIR NvInferVersion.h PATH_SUFFIXES include)

# Both kinds use the same header names and symbols, so the headers decide which library may be linked.
if(TensorRT_INCLUDE_DIR)
  file(STRINGS "${TensorRT_INCLUDE_DIR}/NvInferVersion.h" _tensorrt_rtx REGEX "^#define TRT_MAJOR_RTX")
endif()
if(_tensorrt_rtx)
  find_library(TensorRT_LIBRARY tensorrt_rtx PATH_SUFFIXES lib)
  find_library(TensorRT_PARSER_LIBRARY tensorrt_onnxparser_rtx PATH_SUFFIXES lib)
else()
  find_library(TensorRT_LIBRARY nvinfer PATH_SUFFIXES lib)
  find_library(TensorRT_PARSER_LIBRARY nvonnxparser PATH_SUFFIXES lib)
endif()
if(TensorRT_PARSER_LIBRARY AND EXISTS "${TensorRT_INCLUDE_DIR}/NvOnnxParser.h")
  set(TensorRT_parser_FOUND TRUE)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(TensorRT
  REQUIRED_VARS TensorRT_LIBRARY TensorRT_INCLUDE_DIR
  HANDLE_COMPONENTS
  REASON_FAILURE_MESSAGE
    "Set TensorRT_ROOT to the folder with include/ and lib/. Without the ONNX parser, set PHASEBAKE_WITH_BUILDER=OFF.")

if(TensorRT_FOUND AND NOT TARGET TensorRT::runtime)
  add_library(TensorRT::runtime UNKNOWN IMPORTED)
  set_target_properties(TensorRT::runtime PROPERTIES
    IMPORTED_LOCATION "${TensorRT_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${TensorRT_INCLUDE_DIR}")
  if(TensorRT_parser_FOUND)
    add_library(TensorRT::parser UNKNOWN IMPORTED)
    set_target_properties(TensorRT::parser PROPERTIES IMPORTED_LOCATION "${TensorRT_PARSER_LIBRARY}")
  endif()
endif()
