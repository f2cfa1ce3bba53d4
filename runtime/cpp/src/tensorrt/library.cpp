#include "library.hpp"

#include <mutex>
#include <utility>

#include "../log.hpp"

#if !defined(TRT_MAJOR_RTX) && (NV_TENSORRT_MAJOR < 10 || (NV_TENSORRT_MAJOR == 10 && NV_TENSORRT_MINOR < 3))
#error "phasebake needs TensorRT 10.3 or later, or TensorRT-RTX."
#endif

namespace phasebake::detail {
namespace {

class ErrorLog final : public nvinfer1::ILogger {
public:
    void log(Severity severity, const char* message) noexcept override {
        // Such as that the plan was built on another model of GPU.
        if (severity == Severity::kWARNING) detail::log(LogLevel::Warning, text("TensorRT: ", message));
        if (severity > Severity::kERROR) return;
        const std::lock_guard lock(mutex_);
        if (errors_.size() == kKept) errors_.erase(errors_.begin());
        errors_.emplace_back(message);
    }

    std::vector<std::string> take() {
        const std::lock_guard lock(mutex_);
        return std::exchange(errors_, {});
    }

private:
    static constexpr std::size_t kKept = 8;
    std::mutex mutex_;
    std::vector<std::string> errors_;
};

ErrorLog& error_log() {
    static auto* log = new ErrorLog;  // never freed: it must outlive a predictor that is itself static
    return *log;
}

}  // namespace

TensorRtLibrary linked_tensorrt() {
    const int major = getInferLibMajorVersion(), minor = getInferLibMinorVersion();
    const auto release = text(major, ".", minor, ".", getInferLibPatchVersion());
    const auto full = text(release, ".", getInferLibBuildVersion());
    if (major != NV_TENSORRT_MAJOR || minor < NV_TENSORRT_MINOR) {
        throw BackendUnavailable(text("phasebake was compiled for TensorRT ", NV_TENSORRT_MAJOR, ".",
                                      NV_TENSORRT_MINOR, " and has loaded ", full, ". Compile it again."));
    }
#ifdef TRT_MAJOR_RTX
    return {"rtx", full};
#else
    // Spelled as Python's tensorrt.__version__ is, so that each runtime takes the other's engines.
    return {"tensorrt", major == 10 && minor < 8 ? release : full};
#endif
}

nvinfer1::ILogger& tensorrt_logger() {
    return error_log();
}

std::string take_tensorrt_errors() {
    const auto errors = error_log().take();
    return errors.empty() ? "it gave no reason" : join(errors, "; ");
}

}  // namespace phasebake::detail
