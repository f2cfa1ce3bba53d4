// An engine, found or built, replayed as a CUDA graph.
#include "../log.hpp"
#include "../precisions.hpp"
#include "cuda_runner.hpp"
#include "kernel_cache.hpp"

namespace phasebake::detail {
namespace {

constexpr bool kCanBuild = PHASEBAKE_WITH_BUILDER;

#ifdef TRT_MAJOR_RTX
constexpr bool kHasElementLimit = false;
#else
constexpr bool kHasElementLimit = NV_TENSORRT_MAJOR == 10 && NV_TENSORRT_MINOR < 11;
#endif

/// Say at once what TensorRT would find out deep into a build.
[[maybe_unused]] void check_buildable(const Graph& graph, const Gpu& gpu) {
    if (kHasElementLimit && graph.largest_tensor >= std::int64_t(1) << 31) {
        throw InputError(text(graph.label(), " holds a tensor of ", double(graph.largest_tensor),
                              " elements, and TensorRT before 10.11 builds none past 2^31. "
                              "Export with --phase-chunk 1, or a smaller --size or --batch."));
    }
    if (!precision_named(graph.precision).runs_on_turing && gpu.capability < 80) {
        throw InputError(text(gpu.name, " cannot run ", graph.precision, ". Export with --precision fp16."));
    }
}

Engine find_or_build(const Manifest& manifest, const Graph& graph, const Options& options, const Gpu& gpu,
                     const TensorRtLibrary& library) {
    const EngineStore store(manifest, graph, options, gpu, library);
    auto search = store.find();
    if (search.engine) return std::move(*search.engine);
    if constexpr (kCanBuild) {
        if (options.build_engine) {
            check_buildable(graph, gpu);
            const auto folder = store.writable_folder();
            log(LogLevel::Info, text("Building an engine for ", graph.label(), ". This can take minutes."));
            return store.add(build_plan(manifest.graph_file(graph), graph, gpu), folder);
        }
    }
    const auto found = search.refusals.empty() ? "" : text(" (", join(search.refusals, "; "), ")");
    const char* remedy = kCanBuild ? "Set build_engine (--build), or run"
                                   : "This library was compiled without the builder. Run";
    throw BackendUnavailable(text("No engine for ", graph.label(), " fits ", gpu.name, found, ". ", remedy,
                                  ": phasebake build ", manifest.root));
}

nvinfer1::DataType tensorrt_type(DataType type) {
    if (type == DataType::Uint8) return nvinfer1::DataType::kUINT8;
    return type == DataType::Int32 ? nvinfer1::DataType::kINT32 : nvinfer1::DataType::kFLOAT;
}

class TensorRtSession final : public Session {
public:
    TensorRtSession(const Engine& engine, const Graph& graph, const Options& options, std::string where)
        : graph_(graph), where_(std::move(where)), runner_(graph, options.device) {
        runtime_ = created(nvinfer1::createInferRuntime(tensorrt_logger()), "start");
        if (engine.holds_host_code) runtime_->setEngineHostCodeAllowed(true);
        engine_ = created(runtime_->deserializeCudaEngine(engine.plan.data(), engine.plan.size()),
                          text("load ", engine.path));
        kernels_.emplace(*engine_, options.cache_dir.empty() ? user_cache() : options.cache_dir,
                         text(sha256(engine.plan), ", ", where_));
        if (std::size_t(engine_->getNbIOTensors()) != 1 + graph.outputs.size()) {
            throw BackendUnavailable(
                text(engine.path, " has other tensors than the bundle's graph. Delete it, and build again."));
        }
        check_tensor(graph.input, engine);
        for (const auto& spec : graph.outputs) check_tensor(spec, engine);
        if (graph.variable_batch && engine_->getDeviceMemorySizeV2() > 0) {
            scratch_ = allocate_on_device(std::size_t(engine_->getDeviceMemorySizeV2()));
        }
        runner_.capture([this](cudaStream_t stream, int batch) {
            auto& context = contexts_[batch];
            const bool is_new = !context;
            if (is_new) context = create_context(batch);
            if (!context->enqueueV3(stream)) {
                throw Error(text("TensorRT could not run ", graph_.label(), ": ", take_tensorrt_errors()));
            }
            if (is_new) kernels_->store();
        });
    }

    std::string where() const override { return where_; }
    int images_at_once() const override { return graph_.batch; }
    void* room_for(std::size_t output) override { return runner_.room_for(output); }
    void run(const Request& request) override { runner_.run(request); }
    void enqueue(const Request& request, CudaStream stream) override { runner_.enqueue(request, stream); }

private:
    /// The buffers are sized from the manifest, and another engine would write past them.
    void check_tensor(const TensorSpec& spec, const Engine& engine) const {
        const char* name = spec.name.c_str();
        const auto dims = engine_->getTensorShape(name);  // nbDims is -1 for an unknown name
        const auto shape = spec.shape_for(graph_.variable_batch ? -1 : graph_.batch);
        if (dims.nbDims < 0 || Shape(dims.d, dims.d + dims.nbDims) != shape ||
            engine_->getTensorDataType(name) != tensorrt_type(spec.map.type)) {
            throw BackendUnavailable(text(engine.path, " has no tensor ", name,
                                          " of the bundle's type and shape [", join(shape),
                                          "]. Delete it, and build again."));
        }
    }

    /// One for each batch size, since a CUDA graph keeps to its context's shapes. They share the memory.
    std::unique_ptr<nvinfer1::IExecutionContext> create_context(int batch) {
        using Allocation = nvinfer1::ExecutionContextAllocationStrategy;
        auto context =
            created(kernels_->create_context(scratch_ ? Allocation::kUSER_MANAGED : Allocation::kSTATIC),
                    text("make a context for ", graph_.label()));
        if (graph_.variable_batch &&
            !context->setInputShape(graph_.input.name.c_str(), input_dims(graph_, batch))) {
            throw Error(text("TensorRT refused a batch of ", batch, ": ", take_tensorrt_errors()));
        }
        if (scratch_) context->setDeviceMemoryV2(scratch_.get(), engine_->getDeviceMemorySizeV2());
        const auto bind = [&](const TensorSpec& spec, void* address) {
            if (!context->setTensorAddress(spec.name.c_str(), address)) {
                throw Error(
                    text("TensorRT refused the buffer for ", spec.name, ": ", take_tensorrt_errors()));
            }
        };
        bind(graph_.input, runner_.input());
        for (std::size_t index = 0; index < graph_.outputs.size(); ++index) {
            bind(graph_.outputs[index], runner_.output(index));
        }
        return context;
    }

    const Graph& graph_;
    std::string where_;
    // Destroyed from the last to the first: the runner waits for the GPU and drops the CUDA graphs, which
    // point into the contexts, which need the engine, which needs the runtime.
    std::unique_ptr<nvinfer1::IRuntime> runtime_;
    std::unique_ptr<nvinfer1::ICudaEngine> engine_;
    std::optional<KernelCache> kernels_;
    DeviceMemory scratch_;
    std::map<int, std::unique_ptr<nvinfer1::IExecutionContext>> contexts_;
    CudaRunner runner_;
};

}  // namespace

std::unique_ptr<Session> open_tensorrt(const Manifest& manifest, const Graph& graph, const Options& options) {
    const auto library = linked_tensorrt();
    const auto gpu = find_gpu(options.device);
    if (!library.runs_on(gpu)) {
        throw BackendUnavailable(text("TensorRT-RTX does not run on ", gpu.name, " (sm", gpu.capability,
                                      "). Link phasebake to standard TensorRT."));
    }
    const OnDevice current(options.device);
    const auto where =
        text(library.builder == "rtx" ? "TensorRT-RTX " : "TensorRT ", library.version, ", ", gpu.name);
    return std::make_unique<TensorRtSession>(find_or_build(manifest, graph, options, gpu, library), graph,
                                             options, where);
}

}  // namespace phasebake::detail
