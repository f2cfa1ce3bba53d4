// The TensorRT that this program is linked to: 10.3 to 11, or TensorRT-RTX.
#pragma once

#include <NvInferRuntime.h>

#include <algorithm>

#include "../engine_store.hpp"
#include "../text.hpp"

namespace phasebake::detail {

TensorRtLibrary linked_tensorrt();

/// One for the process, because TensorRT keeps the first logger that it is given.
nvinfer1::ILogger& tensorrt_logger();

/// What TensorRT logged as errors since the last call. It reports a cause in no other way.
std::string take_tensorrt_errors();

/// Own what a TensorRT factory returned, or throw its reason for returning nothing.
template <class T>
std::unique_ptr<T> created(T* object, const std::string& action) {
    if (!object) throw BackendUnavailable(text("TensorRT could not ", action, ": ", take_tensorrt_errors()));
    return std::unique_ptr<T>(object);
}

/// Build a plan for the current GPU from a portable graph.
std::string build_plan(const fs::path& onnx, const Graph& graph, const Gpu& gpu);

inline nvinfer1::Dims input_dims(const Graph& graph, int batch) {
    const auto shape = graph.input.shape_for(batch);
    nvinfer1::Dims dims{int(shape.size()), {}};
    std::copy(shape.begin(), shape.end(), dims.d);
    return dims;
}

}  // namespace phasebake::detail
