#include "stage.hpp"

#include <algorithm>
#include <utility>

#include "atomic_write.hpp"
#include "log.hpp"
#include "precisions.hpp"
#include "proof.hpp"

namespace phasebake::detail {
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

}  // namespace

Stage::Stage(const Manifest& manifest, const Options& options)
    : manifest_(manifest),
      options_(options),
      backend_(record_of(options.backend.value_or(kCompiledIn[0].id))),
      graph_(graph_to_run(manifest, options, compiled_in(backend_))),
      framer_(graph_, options.native_grid) {}

Session& Stage::session() {
    if (session_) return *session_;
    auto opened = compiled_in(backend_).open(manifest_, graph_, options_);
    description_ = text(graph_.label(), " on ", backend_.name, " (", opened->where(), ")");
    if (options_.self_check != SelfCheck::Never) prove(*opened);
    log(LogLevel::Info, text("Loaded ", description_, "."));
    return *(session_ = std::move(opened));
}

void Stage::prove(Session& session) const {
    const bool cpu_decides = compiled_in(backend_).arithmetics != nullptr;
    const auto receipt = receipt_of(manifest_, graph_, session);
    if (std::error_code unreadable; options_.self_check == SelfCheck::OnGpu) {
        const bool owed = backend_.on_gpu || cpu_decides || graph_.unchecked;
        if (!owed || (receipt && fs::exists(*receipt, unreadable))) return;
    }
    const auto verdict = check_session(session, graph_, read_reference(manifest_, graph_), std::nullopt);
    if (!verdict.passed()) {
        const bool narrowed = cpu_decides && graph_.precision != kFp32.name;
        throw CheckFailed(text(description_,
                               " disagrees with the reference and is refused: ", join(verdict.failures, "; "),
                               narrowed ? ". Try the precision fp32."
                                        : ". Try another version of the library, or another backend."));
    }
    try {
        if (receipt) write_atomic(*receipt, {description_, "\n"});
    } catch (const Error&) {  // with nowhere to remember it, the check runs at each load
    }
}

void Stage::run_framed(const Request& request) {
    check_alignment(request.outputs, graph_);
    const auto is_own = [&](const Image& image) { return is_own_input(image, graph_); };
    if (graph_.has_frame && !std::all_of(request.images, request.images + request.count, is_own) &&
        !std::exchange(warned_, true)) {
        log(LogLevel::Warning,
            text("This bundle is for ", graph_.input_size, " ", form_text(graph_.order, graph_.yuv),
                 " frames. The host first makes one of any other image, which is slow."));
    }
    framer_.run(session(), request);
}

Agreement Stage::validate(std::optional<double> tolerance) {
    return check_session(session(), graph_, read_reference(manifest_, graph_), tolerance);
}

}  // namespace phasebake::detail
