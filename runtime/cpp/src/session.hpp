// What every backend offers.
#pragma once

#include <memory>

#include "request.hpp"

namespace phasebake::detail {

/// One graph, loaded on one backend. It takes one checked call at a time, with images that are the graph's
/// own input. It allocates nothing in a call, but for the first with each size of a variable batch.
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
    /// How many images the graph is given in one run.
    virtual int images_at_once() const = 0;
    /// Host memory for one of the graph's outputs, for that many images. As a buffer, it is the quickest to
    /// fill.
    virtual void* room_for(std::size_t output) = 0;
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
