// The library's front door: choose a graph and a backend, and check each call's arguments.
#include <cmath>
#include <mutex>

#include "proof.hpp"
#include "session.hpp"
#include "text.hpp"

namespace phasebake {

using namespace detail;

namespace {

constexpr bool kHasTensorRt = PHASEBAKE_WITH_TENSORRT;
constexpr bool kHasOrt = PHASEBAKE_WITH_ONNXRUNTIME;

const char* name_of(Backend backend) {
    if (backend == Backend::TensorRt) return "tensorrt";
    return backend == Backend::OrtCpu ? "ort-cpu" : "ort-cuda";
}

std::unique_ptr<Session> open_session(const Manifest& manifest, const Graph& graph, const Options& options,
                                      Backend backend) {
    const bool tensorrt = backend == Backend::TensorRt;
    if constexpr (kHasTensorRt) {
        if (tensorrt) return open_tensorrt(manifest, graph, options);
    }
    if constexpr (kHasOrt) {
        if (!tensorrt) return open_ort(manifest, graph, options, backend == Backend::OrtCuda);
    }
    throw BackendUnavailable(text("This build of phasebake has no ", name_of(backend),
                                  " backend. Build it with -DPHASEBAKE_WITH_",
                                  tensorrt ? "TENSORRT" : "ONNXRUNTIME", "=ON."));
}

void check_image(const Image& image, const Graph& graph) {
    if (!image.pixels) throw InputError("The image has no pixels.");
    if (image.size != graph.size) {
        throw InputError(text("The image must be ", graph.size, " (height x width); got ", image.size, "."));
    }
    if (row_stride(image) < row_bytes(image)) {
        throw InputError(
            text("The row stride is ", image.row_stride, " bytes, but a row takes ", row_bytes(image), "."));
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
    const Graph* graph = nullptr;
    std::unique_ptr<Session> session;
    std::string description;
    std::mutex turn;
};

Predictor::Predictor(const Bundle& bundle, const Options& options) : state_(std::make_unique<State>()) {
    if (options.threads < 0 || options.device < 0) throw InputError("Threads and device cannot be negative.");
    const auto backend = options.backend.value_or(kHasTensorRt ? Backend::TensorRt : Backend::OrtCpu);
    const auto& graph = bundle.manifest_->find_graph(options, backend);
    state_->manifest = bundle.manifest_;
    state_->graph = &graph;
    state_->session = open_session(*bundle.manifest_, graph, options, backend);
    state_->description = text(graph.label(), " on ", name_of(backend), " (", state_->session->where(), ")");

    if (options.self_check == SelfCheck::Never) return;
    if (options.self_check == SelfCheck::OnGpu && backend == Backend::OrtCpu) return;
    if (const auto verdict = validate(); !verdict.passed()) {
        throw CheckFailed(text(description(),
                               " disagrees with the reference and is refused: ", join(verdict.failures, "; "),
                               ". Try another version of the library, or another backend."));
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
    return *state().graph;
}

const std::string& Predictor::description() const {
    return state().description;
}

void Predictor::run(const Image* images, int count, const Outputs& outputs) {
    const std::lock_guard turn(state().turn);
    state_->session->run(checked({images, count, outputs}, *state_->graph));
}

void Predictor::enqueue(const Image* images, int count, const Outputs& outputs, CudaStream stream) {
    const std::lock_guard turn(state().turn);
    state_->session->enqueue(checked({images, count, outputs}, *state_->graph), stream);
}

Agreement Predictor::validate(std::optional<double> tolerance) {
    if (tolerance && !(*tolerance > 0 && std::isfinite(*tolerance))) {
        throw InputError(text("The tolerance must be a positive number, not ", *tolerance, "."));
    }
    const auto reference = read_reference(*state().manifest, *state().graph);
    const std::lock_guard turn(state_->turn);
    return check_session(*state_->session, *state_->graph, reference, tolerance);
}

}  // namespace phasebake
