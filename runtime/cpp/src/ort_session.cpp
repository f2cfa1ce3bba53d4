// ONNX Runtime, on the CPU or through its CUDA provider. Images and results are in host memory.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "host_memory.hpp"
#include "text.hpp"

namespace phasebake::detail {
namespace {

// Left alone, ONNX Runtime reports its use to Microsoft. Set as this library loads, since setenv is not
// safe among threads.
[[maybe_unused]] const int kTelemetryOff = setenv("ORT_DISABLE_TELEMETRY", "1", 0);

ONNXTensorElementDataType onnx_type(DataType type) {
    if (type == DataType::Uint8) return ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
    return type == DataType::Int32 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
                                   : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

/// The pages of an output that nobody asks for are never touched, and so cost no memory.
Ort::Value make_tensor(const TensorSpec& spec) {
    return Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), spec.shape.data(), spec.shape.size(),
                                    onnx_type(spec.map.type));
}

/// The first images of a full batch, in the same memory.
Ort::Value first_of(Ort::Value& full, const TensorSpec& spec, int images) {
    const auto shape = spec.shape_for(images);
    return Ort::Value::CreateTensor(full.GetTensorMemoryInfo(), full.GetTensorMutableRawData(),
                                    spec.map.bytes() * images, shape.data(), shape.size(),
                                    onnx_type(spec.map.type));
}

void add_cuda_provider(Ort::SessionOptions& settings, int device) try {
    const auto& api = Ort::GetApi();
    OrtCUDAProviderOptionsV2* created = nullptr;
    Ort::ThrowOnError(api.CreateCUDAProviderOptions(&created));
    const std::unique_ptr<OrtCUDAProviderOptionsV2, decltype(api.ReleaseCUDAProviderOptions)> cuda(
        created, api.ReleaseCUDAProviderOptions);
    const auto number = std::to_string(device);
    // TF32 keeps 10 bits of an FP32 product's inputs, which would fail the FP32 gate.
    const char *keys[] = {"device_id", "use_tf32"}, *values[] = {number.c_str(), "0"};
    Ort::ThrowOnError(api.UpdateCUDAProviderOptions(cuda.get(), keys, values, std::size(keys)));
    settings.AppendExecutionProvider_CUDA_V2(*cuda);
} catch (const Ort::Exception& error) {
    throw BackendUnavailable(text("ort-cuda needs a GPU and a CUDA build of ONNX Runtime: ", error.what()));
}

class OrtSession final : public Session {
public:
    OrtSession(const fs::path& path, const Graph& graph, const Options& options, bool on_gpu)
        : graph_(graph) {
        Ort::SessionOptions settings;
        settings.SetIntraOpNumThreads(options.threads);
        // Idle threads that spin would take the cores from the host program.
        settings.AddConfigEntry("session.force_spinning_stop", "1");
        // A memory pattern is a second copy of the arena, allocated on the second run.
        settings.DisableMemPattern();
        if (on_gpu) add_cuda_provider(settings, options.device);
        session_ = Ort::Session(environment_, path.c_str(), settings);
        input_ = make_tensor(graph.input);
        std::memset(input_.GetTensorMutableRawData(), 0, graph.input.bytes());
        for (const auto& spec : graph.outputs) outputs_.push_back(make_tensor(spec));
        tensors_for(graph.batch);
    }

    std::string where() const override { return text("ONNX Runtime ", OrtGetApiBase()->GetVersionString()); }
    int images_at_once() const override { return graph_.batch; }
    void* room_for(std::size_t output) override { return outputs_[output].GetTensorMutableRawData(); }

    void run(const Request& request) override try {
        for (int slot = 0; slot < request.count; ++slot) {
            pack(request.images[slot], graph_, input_.GetTensorMutableRawData(), slot);
        }
        auto& tensors = tensors_for(graph_.batch_for(request.count));
        std::array<const char*, 3> names{};
        std::array<OrtValue*, 3> values{};
        std::size_t wanted = 0;
        for (std::size_t index = 0; index < outputs_.size(); ++index) {
            const auto& spec = graph_.outputs[index];
            if (!(request.outputs.*spec.destination).data) continue;
            require_host((request.outputs.*spec.destination).memory);
            names.at(wanted) = spec.name.c_str();
            values.at(wanted++) = tensors[index];
        }
        const char* input_name = graph_.input.name.c_str();
        const OrtValue* input = tensors.back();
        // ONNX Runtime refuses tensors whose shape or type is not the graph's.
        Ort::ThrowOnError(Ort::GetApi().Run(session_, nullptr, &input_name, &input, 1, names.data(), wanted,
                                            values.data()));
        for (std::size_t index = 0; index < outputs_.size(); ++index) {
            const auto& spec = graph_.outputs[index];
            if (void* destination = (request.outputs.*spec.destination).data) {
                deliver(room_for(index), spec.map.bytes() * request.count, destination);
            }
        }
    } catch (const Ort::Exception& error) {
        throw Error(text("ONNX Runtime could not run ", graph_.label(), ": ", error.what()));
    }

private:
    /// The outputs, then the input.
    std::vector<Ort::Value>& tensors_for(int images) {
        if (const auto found = by_batch_.find(images); found != by_batch_.end()) return found->second;
        std::vector<Ort::Value> tensors;
        for (std::size_t index = 0; index < outputs_.size(); ++index) {
            tensors.push_back(first_of(outputs_[index], graph_.outputs[index], images));
        }
        tensors.push_back(first_of(input_, graph_.input, images));
        return by_batch_[images] = std::move(tensors);
    }

    const Graph& graph_;
    Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL, "phasebake"};  // errors arrive as exceptions
    Ort::Session session_{nullptr};
    Ort::Value input_{nullptr};
    std::vector<Ort::Value> outputs_;
    std::map<int, std::vector<Ort::Value>> by_batch_;
};

std::unique_ptr<Session> open_ort(const Manifest& manifest, const Graph& graph, const Options& options,
                                  bool on_gpu) {
    const auto path = manifest.graph_file(graph);
    try {
        return std::make_unique<OrtSession>(path, graph, options, on_gpu);
    } catch (const Ort::Exception& error) {
        throw Error(text("ONNX Runtime could not load ", path, ": ", error.what()));
    }
}

}  // namespace

std::unique_ptr<Session> open_ort_cpu(const Manifest& manifest, const Graph& graph, const Options& options) {
    return open_ort(manifest, graph, options, false);
}

std::unique_ptr<Session> open_ort_cuda(const Manifest& manifest, const Graph& graph, const Options& options) {
    return open_ort(manifest, graph, options, true);
}

}  // namespace phasebake::detail
