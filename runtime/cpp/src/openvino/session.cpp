// OpenVINO on the CPU. Images and results are in host memory.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <openvino/op/parameter.hpp>
#include <openvino/op/relu.hpp>
#include <openvino/runtime/core.hpp>
#include <sstream>

#include "../compiled_cache.hpp"
#include "../host_memory.hpp"
#include "../precisions.hpp"
#include "../text.hpp"

namespace phasebake::detail {
namespace {

/// BF16 counts where OpenVINO itself would take it; on Arm it would take FP16.
bool has_native_bf16() try {
    static const bool native = [] {
        const auto value = std::make_shared<ov::op::v0::Parameter>(ov::element::f32, ov::Shape{1});
        const ov::OutputVector outputs{std::make_shared<ov::op::v0::Relu>(value)};
        const auto model = std::make_shared<ov::Model>(outputs, ov::ParameterVector{value});
        ov::Core core;
        return core.compile_model(model, "CPU").get_property(ov::hint::inference_precision) ==
               ov::element::bf16;
    }();
    return native;
} catch (const ov::Exception& error) {
    throw BackendUnavailable(text("OpenVINO could not start: ", error.what()));
}

/// The instructions that this CPU has, and any limit that is set on them.
std::string instruction_sets() {
    std::ifstream cpuinfo("/proc/cpuinfo");
    std::string line;
    while (std::getline(cpuinfo, line) && line.rfind("flags", 0) != 0 && line.rfind("Features", 0) != 0) {
    }
    for (const char* name : {"OV_CPU_MAX_ISA", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"}) {
        if (const char* limit = std::getenv(name)) line += text(" ", limit);
    }
    return line;
}

/// A variable batch is compiled for one image, and its images run in turn: on a CPU that is the faster way.
class OpenVinoSession final : public Session {
public:
    OpenVinoSession(const Manifest& manifest, const Graph& graph, const Options& options)
        : graph_(graph), images_at_once_(graph.batch_for(1)) {
        const bool quantized = is_quantized(graph.precision);
        const bool in_bf16 = quantized ? has_native_bf16() : graph.precision == kBf16.name;
        const char* floats = in_bf16 ? kBf16.name : kFp32.name;
        const std::string build = ov::get_openvino_version().buildNumber;
        where_ = text("OpenVINO ", build.substr(0, build.find('-')));
        if (quantized) where_ += text(", the rest in ", floats);
        identity_ = text("OpenVINO ", build, ", ", floats, ", ", instruction_sets());

        const ov::AnyMap settings{
            ov::hint::inference_precision(in_bf16 ? ov::element::bf16 : ov::element::f32),
            ov::inference_num_threads(options.threads),
            // Pinned, every process would take the same first cores.
            ov::hint::enable_cpu_pinning(false)};
        const auto cache = options.cache_dir.empty() ? user_cache() : options.cache_dir;
        const auto key = sha256(manifest.graph_digest(graph) + identity_).substr(0, 32);
        const auto path = manifest.graph_file(graph);
        ov::CompiledModel compiled;
        if (const auto stored = cache ? find_compiled(*cache / "openvino", key) : std::nullopt) {
            std::ifstream file(*stored, std::ios::binary);
            compiled = core_.import_model(file, "CPU", settings);
        } else {
            const auto model = core_.read_model(path.string());
            if (graph.variable_batch) model->reshape(ov::PartialShape(graph.input.shape_for(1)));
            compiled = core_.compile_model(model, "CPU", settings);
            if (std::ostringstream content; cache) {
                compiled.export_model(content);
                store_compiled(*cache / "openvino", key, content.str());
            }
        }
        request_ = compiled.create_infer_request();
        input_ = tensor_of(graph.input);
        std::memset(input_.data(), 0, input_.get_byte_size());
        for (const auto& spec : graph.outputs) outputs_.push_back(tensor_of(spec));
    }

    std::string where() const override { return where_; }
    std::optional<std::string> identity() const override { return identity_; }
    int images_at_once() const override { return images_at_once_; }
    void* room_for(std::size_t output) override { return outputs_[output].data(); }

    void run(const Request& request) override try {
        for (int first = 0; first < request.count; first += images_at_once_) {
            run_part(request, first, std::min(images_at_once_, request.count - first));
        }
    } catch (const ov::Exception& error) {
        throw Error(text("OpenVINO could not run ", graph_.label(), ": ", error.what()));
    }

private:
    void run_part(const Request& request, int first, int count) {
        for (int slot = 0; slot < count; ++slot) {
            pack(request.images[first + slot], graph_, input_.data(), slot);
        }
        request_.infer();
        for (std::size_t index = 0; index < outputs_.size(); ++index) {
            const auto& spec = graph_.outputs[index];
            if (const auto& buffer = request.outputs.*spec.destination; buffer.data) {
                require_host(buffer.memory);
                deliver(room_for(index), spec.map.bytes() * count,
                        static_cast<char*>(buffer.data) + spec.map.bytes() * first);
            }
        }
    }

    /// The copies are sized from the manifest, and would run past a smaller tensor.
    ov::Tensor tensor_of(const TensorSpec& spec) {
        auto tensor = request_.get_tensor(spec.name);
        const auto shape = spec.shape_for(images_at_once_);
        if (tensor.get_shape() != ov::Shape(shape.begin(), shape.end()) ||
            tensor.get_byte_size() != spec.map.bytes() * images_at_once_) {
            throw BundleError(
                text("The ", spec.name, " of ", graph_.path, " is not the manifest's. ", kRemedy));
        }
        return tensor;
    }

    const Graph& graph_;
    const int images_at_once_;
    std::string where_, identity_;
    ov::Core core_;
    ov::InferRequest request_;
    ov::Tensor input_;
    std::vector<ov::Tensor> outputs_;
};

}  // namespace

std::vector<std::string> openvino_arithmetics() {
    if (has_native_bf16()) return {kBf16.name, kFp32.name};
    return {kFp32.name};
}

std::unique_ptr<Session> open_openvino(const Manifest& manifest, const Graph& graph,
                                       const Options& options) try {
    return std::make_unique<OpenVinoSession>(manifest, graph, options);
} catch (const ov::Exception& error) {
    throw BackendUnavailable(text("OpenVINO could not load ", graph.path, ": ", error.what()));
}

}  // namespace phasebake::detail
