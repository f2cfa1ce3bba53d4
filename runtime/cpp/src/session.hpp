// What every backend offers.
#pragma once

#include <memory>

#include "manifest.hpp"

namespace phasebake::detail {

/// One call's images and destinations, already checked against the graph.
struct Request {
    const Image* images;
    int count;
    const Outputs& outputs;
};

/// One graph, loaded on one backend. It takes one call at a time, and allocates nothing in a call,
/// but for the first with each size of a variable batch.
class Session {
public:
    Session() = default;
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    virtual ~Session() = default;

    /// The library and the device, in words.
    virtual std::string where() const = 0;
    /// Where a passed check may be remembered: all that the results depend on besides the graph.
    virtual std::optional<std::string> identity() const { return std::nullopt; }
    virtual void run(const Request& request) = 0;
    virtual void enqueue(const Request&, CudaStream) {
        throw InputError("Only the tensorrt backend takes a CUDA stream. Call run() instead.");
    }
};

/// The graph must outlive its session.
std::unique_ptr<Session> open_ort_cpu(const Manifest&, const Graph&, const Options&);
std::unique_ptr<Session> open_ort_cuda(const Manifest&, const Graph&, const Options&);
std::unique_ptr<Session> open_tensorrt(const Manifest&, const Graph&, const Options&);
std::unique_ptr<Session> open_openvino(const Manifest&, const Graph&, const Options&);
/// The precisions that OpenVINO can run an FP32 graph in on this CPU, fastest first.
std::vector<std::string> openvino_arithmetics();

}  // namespace phasebake::detail
