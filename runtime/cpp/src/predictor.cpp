// The library's front door: choose a graph and a backend, and check each call's arguments.
#include <cmath>
#include <mutex>

#include "backends.hpp"
#include "proof.hpp"
#include "session.hpp"
#include "text.hpp"

namespace phasebake {

using namespace detail;

namespace {

using OpenSession = std::unique_ptr<Session> (*)(const Manifest&, const Graph&, const Options&);

/// The backends of this build. The first is the default.
constexpr std::pair<Backend, OpenSession> kCompiledIn[] = {
#if PHASEBAKE_WITH_TENSORRT
    {Backend::TensorRt, open_tensorrt},
#endif
#if PHASEBAKE_WITH_ONNXRUNTIME
    {Backend::OrtCpu, open_ort_cpu},
    {Backend::OrtCuda, open_ort_cuda},
#endif
};

OpenSession opener_of(const BackendRecord& backend) {
    for (const auto& [id, open] : kCompiledIn) {
        if (id == backend.id) return open;
    }
    throw BackendUnavailable(text("This build of phasebake has no ", backend.name,
                                  " backend. Build it with -D", backend.cmake_option, "=ON."));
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
    const auto& backend = record_of(options.backend.value_or(kCompiledIn[0].first));
    const auto& graph = bundle.manifest_->find_graph(options, backend.id);
    state_->manifest = bundle.manifest_;
    state_->graph = &graph;
    state_->session = opener_of(backend)(*bundle.manifest_, graph, options);
    state_->description = text(graph.label(), " on ", backend.name, " (", state_->session->where(), ")");

    if (options.self_check == SelfCheck::Never) return;
    if (options.self_check == SelfCheck::OnGpu && !backend.on_gpu) return;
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
