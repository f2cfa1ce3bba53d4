// All that this library knows of each backend, apart from its session.
#pragma once

#include "text.hpp"

namespace phasebake::detail {

struct BackendRecord {
    Backend id;
    const char* name;
    bool on_gpu;
    const char* target;        ///< The kind of graph that it runs.
    const char* cmake_option;  ///< What compiles it in.
};

inline constexpr BackendRecord kBackends[] = {
    {Backend::TensorRt, "tensorrt", true, "portable", "PHASEBAKE_WITH_TENSORRT"},
    {Backend::OrtCpu, "ort-cpu", false, "ort", "PHASEBAKE_WITH_ONNXRUNTIME"},
    {Backend::OrtCuda, "ort-cuda", true, "ort", "PHASEBAKE_WITH_ONNXRUNTIME"},
    {Backend::OpenVino, "openvino", false, "ort", "PHASEBAKE_WITH_OPENVINO"},
};

inline const BackendRecord& record_of(Backend backend) {
    for (const auto& record : kBackends) {
        if (record.id == backend) return record;
    }
    throw InputError("That is not one of this library's backends.");
}

inline Backend backend_named(const std::string& name) {
    std::vector<const char*> names;
    for (const auto& record : kBackends) {
        if (name == names.emplace_back(record.name)) return record.id;
    }
    throw InputError(text("The backend must be one of ", join(names), "; got '", name, "'."));
}

}  // namespace phasebake::detail
