// The library's front door: choose a graph and a backend, and check each call's arguments.
#include <algorithm>
#include <cmath>
#include <mutex>

#include "atomic_write.hpp"
#include "backends.hpp"
#include "pixels.hpp"
#include "precisions.hpp"
#include "proof.hpp"
#include "session.hpp"
#include "text.hpp"

namespace phasebake {

using namespace detail;

namespace {

struct CompiledIn {
    Backend id;
    std::unique_ptr<Session> (*open)(const Manifest&, const Graph&, const Options&);
    /// Where the CPU decides: the precisions that it can run an FP32 graph in, fastest first.
    std::vector<std::string> (*arithmetics)() = nullptr;
};

/// The backends of this build. The first is the default.
constexpr CompiledIn kCompiledIn[] = {
#if PHASEBAKE_WITH_TENSORRT
    {Backend::TensorRt, open_tensorrt},
#endif
#if PHASEBAKE_WITH_ONNXRUNTIME
    {Backend::OrtCpu, open_ort_cpu},
    {Backend::OrtCuda, open_ort_cuda},
#endif
#if PHASEBAKE_WITH_OPENVINO
    {Backend::OpenVino, open_openvino, openvino_arithmetics},
#endif
};

const CompiledIn& compiled_in(const BackendRecord& backend) {
    for (const auto& code : kCompiledIn) {
        if (code.id == backend.id) return code;
    }
    throw BackendUnavailable(text("This build of phasebake has no ", backend.name,
                                  " backend. Build it with -D", backend.cmake_option, "=ON."));
}

/// Its precision is the arithmetic that it will run in, and so names its gates.
Graph graph_to_run(const Manifest& manifest, Options options, const CompiledIn& code) {
    if (!code.arithmetics || is_quantized(options.precision.value_or(manifest.precision))) {
        return manifest.find_graph(options, code.id);
    }
    const auto native = code.arithmetics();
    const auto wanted = options.precision.value_or(native[0]);
    if (std::find(native.begin(), native.end(), wanted) == native.end()) {
        throw InputError(text("On this CPU, ", record_of(code.id).name, " computes in ", join(native, " or "),
                              ", and not in ", wanted, "."));
    }
    options.precision = kFp32.name;
    auto graph = manifest.find_graph(options, code.id);
    graph.precision = wanted;
    return graph;
}

/// The file whose presence says that this session has passed before.
std::optional<fs::path> receipt_of(const Manifest& manifest, const Graph& graph, const Session& session) {
    const auto identity = session.identity();
    const auto cache = user_cache();
    if (!identity || !cache) return std::nullopt;
    const auto& reference = manifest.files.at(graph.reference).sha256;
    return *cache / "passed" / sha256(*identity + manifest.graph_digest(graph) + reference);
}

void check_image(const Image& image, const Graph& graph) {
    if (!image.pixels) throw InputError("The image has no pixels.");
    const bool swaps = graph.order == ChannelOrder::Rgb && !graph.has_frame;
    const bool in_order = image.order == graph.order || (swaps && image.order == ChannelOrder::Bgr);
    if (image.size != graph.input_size || !in_order || image.yuv != graph.yuv) {
        throw InputError(text("The image must be ", graph.input_size, " (height x width), in ",
                              form_text(graph.order, graph.yuv), swaps ? " or bgr" : "", "; got ", image.size,
                              ", in ", form_text(image.order, image.yuv),
                              ". Other frames need an export with their own --frame and --input."));
    }
    for (const auto& plane : planes_of(image)) {
        if (plane.stride >= plane.row_bytes) continue;
        throw InputError(
            text("The row stride is ", plane.stride, " bytes, but a row takes ", plane.row_bytes, "."));
    }
}

void check_buffer(const char* name, const Buffer& buffer, const std::optional<MapInfo>& map, int count) {
    if (!buffer.bytes && !buffer.data) return;
    if (!map) throw InputError(text("This bundle has no ", name, " output."));
    if (!buffer.data) throw InputError(text("The ", name, " buffer has a length but no address."));
    if (const auto needed = map->bytes() * std::size_t(count); buffer.bytes < needed) {
        throw InputError(text("The ", name, " buffer has ", buffer.bytes, " bytes; it needs ", needed, "."));
    }
}

Request checked(const Request& request, const Graph& graph) {
    const auto& [images, count, outputs] = request;
    if (!images || count < 1 || count > graph.batch) {
        throw InputError(
            text("Give 1 to ", graph.batch, " images, the bundle's batch; got ", images ? count : 0, "."));
    }
    for (int index = 0; index < count; ++index) check_image(images[index], graph);
    check_buffer("labels", outputs.labels, graph.labels, count);
    check_buffer("dense", outputs.dense, graph.dense, count);
    check_buffer("variance", outputs.variance, graph.variance, count);
    if (!outputs.labels.data && !outputs.dense.data && !outputs.variance.data) {
        throw InputError("Give a buffer for at least one output.");
    }
    return request;
}

}  // namespace

struct Predictor::State {
    std::shared_ptr<const Manifest> manifest;
    Graph graph;
    std::unique_ptr<Session> session;
    std::string description;
    std::mutex turn;
};

Predictor::Predictor(const Bundle& bundle, const Options& options) : state_(std::make_unique<State>()) {
    if (options.threads < 0 || options.device < 0) throw InputError("Threads and device cannot be negative.");
    const auto& backend = record_of(options.backend.value_or(kCompiledIn[0].id));
    const auto& code = compiled_in(backend);
    const auto& manifest = *(state_->manifest = bundle.manifest_);
    const auto& graph = state_->graph = graph_to_run(manifest, options, code);
    state_->session = code.open(manifest, graph, options);
    state_->description = text(graph.label(), " on ", backend.name, " (", state_->session->where(), ")");

    if (options.self_check == SelfCheck::Never) return;
    const auto receipt = receipt_of(manifest, graph, *state_->session);
    if (std::error_code unreadable; options.self_check == SelfCheck::OnGpu) {
        const bool owed = backend.on_gpu || code.arithmetics || graph.unchecked;
        if (!owed || (receipt && fs::exists(*receipt, unreadable))) return;
    }
    if (const auto verdict = validate(); !verdict.passed()) {
        const bool narrowed = code.arithmetics && graph.precision != kFp32.name;
        throw CheckFailed(text(description(),
                               " disagrees with the reference and is refused: ", join(verdict.failures, "; "),
                               narrowed ? ". Try the precision fp32."
                                        : ". Try another version of the library, or another backend."));
    }
    try {
        if (receipt) write_atomic(*receipt, {description(), "\n"});
    } catch (const Error&) {  // with nowhere to remember it, the check runs at each load
    }
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

Predictor::State& Predictor::state() const {
    if (!state_) throw Error("This predictor was moved from.");
    return *state_;
}

const GraphInfo& Predictor::info() const {
    return state().graph;
}

const std::string& Predictor::description() const {
    return state().description;
}

void Predictor::run(const Image* images, int count, const Outputs& outputs) {
    const std::lock_guard turn(state().turn);
    state_->session->run(checked({images, count, outputs}, state_->graph));
}

void Predictor::enqueue(const Image* images, int count, const Outputs& outputs, CudaStream stream) {
    const std::lock_guard turn(state().turn);
    state_->session->enqueue(checked({images, count, outputs}, state_->graph), stream);
}

Agreement Predictor::validate(std::optional<double> tolerance) {
    if (tolerance && !(*tolerance > 0 && std::isfinite(*tolerance))) {
        throw InputError(text("The tolerance must be a positive number, not ", *tolerance, "."));
    }
    const auto reference = read_reference(*state().manifest, state().graph);
    const std::lock_guard turn(state_->turn);
    return check_session(*state_->session, state_->graph, reference, tolerance);
}

}  // namespace phasebake
