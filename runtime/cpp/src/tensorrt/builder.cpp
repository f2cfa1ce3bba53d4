// Build an engine on the target. Precision comes from the graph alone.
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include "library.hpp"

namespace phasebake::detail {
namespace {

nvinfer1::NetworkDefinitionCreationFlags strongly_typed() {
#if NV_TENSORRT_MAJOR >= 11 || defined(TRT_MAJOR_RTX)
    return 0;  // every network is, and the flag is deprecated
#else
    return 1U << unsigned(nvinfer1::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
#endif
}

void choose_gpu([[maybe_unused]] nvinfer1::IBuilderConfig& config, [[maybe_unused]] const Gpu& gpu) {
#ifdef TRT_MAJOR_RTX
    // The enumeration's values are the capabilities: kSM89 is 89.
    if (!config.setNbComputeCapabilities(1) ||
        !config.setComputeCapability(nvinfer1::ComputeCapability(gpu.capability), 0)) {
        throw BackendUnavailable(text("TensorRT-RTX does not build for ", gpu.name, " (sm", gpu.capability,
                                      "). Link phasebake to standard TensorRT."));
    }
#endif
}

/// Kernels are chosen for the full batch, where the time goes.
void allow_any_batch(nvinfer1::IBuilder& builder, nvinfer1::IBuilderConfig& config, const Graph& graph) {
    using Bound = nvinfer1::OptProfileSelector;
    auto* profile = builder.createOptimizationProfile();  // the builder owns it
    const auto set = [&](Bound bound, int batch) {
        return profile->setDimensions(graph.input.name.c_str(), bound, input_dims(graph, batch));
    };
    if (!profile || !set(Bound::kMIN, 1) || !set(Bound::kOPT, graph.batch) || !set(Bound::kMAX, graph.batch) ||
        config.addOptimizationProfile(profile) < 0) {
        throw BackendUnavailable(text("TensorRT refused batches of 1 to ", graph.batch, ": ", take_tensorrt_errors()));
    }
}

std::string parser_errors(const nvonnxparser::IParser& parser) {
    std::vector<std::string> errors;
    for (int index = 0; index < parser.getNbErrors(); ++index)
        errors.emplace_back(parser.getError(index)->desc());
    const auto logged = take_tensorrt_errors();
    return errors.empty() ? logged : join(errors, "; ");
}

}  // namespace

std::string build_plan(const fs::path& onnx, const Graph& graph, const Gpu& gpu) {
    auto& logger = tensorrt_logger();
    const auto builder = created(nvinfer1::createInferBuilder(logger), "start its builder");
    const auto network = created(builder->createNetworkV2(strongly_typed()), "create a network");
    const auto parser = created(nvonnxparser::createParser(*network, logger), "start its ONNX parser");
    // From a file, not from memory, so that the parser finds the weights beside it.
    if (!parser->parseFromFile(onnx.c_str(), int(nvinfer1::ILogger::Severity::kERROR))) {
        throw BackendUnavailable(text("TensorRT could not parse ", onnx, ": ", parser_errors(*parser)));
    }
    const auto config = created(builder->createBuilderConfig(), "configure its builder");
    // TF32 keeps 10 bits of an FP32 product's inputs, which undoes what the graph keeps in FP32 on purpose.
    config->clearFlag(nvinfer1::BuilderFlag::kTF32);
    choose_gpu(*config, gpu);
    if (graph.variable_batch) allow_any_batch(*builder, *config, graph);
    const auto plan =
        created(builder->buildSerializedNetwork(*network, *config), text("build ", graph.label()));
    return {static_cast<const char*>(plan->data()), plan->size()};
}

}  // namespace phasebake::detail
