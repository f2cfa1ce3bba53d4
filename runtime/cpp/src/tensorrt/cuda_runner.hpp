// Fixed buffers, a stream and a CUDA graph around one piece of GPU work.
#pragma once

#include <functional>

#include "../session.hpp"
#include "cuda.hpp"

namespace phasebake::detail {

/// Bind the work to `input()` and `output(i)`, `capture` it, then `run` or `enqueue` it.
class CudaRunner {
public:
    CudaRunner(const Graph& graph, int device);
    ~CudaRunner();

    void* input() const { return input_.get(); }
    void* output(std::size_t index) const { return outputs_[index].get(); }

    /// Record what `work` launches on its stream, so that a frame is one launch.
    /// Where that fails, it says so, and each frame calls `work`.
    void capture(const std::function<void(cudaStream_t)>& work);
    void enqueue(const Request& request, cudaStream_t stream);
    void run(const Request& request);

private:
    void record();
    void queue_frame(const Request& request, cudaStream_t stream);

    const Graph& graph_;
    int device_;
    OwnedStream stream_;
    OwnedEvent buffers_free_;
    DeviceMemory input_;
    std::vector<DeviceMemory> outputs_;
    std::function<void(cudaStream_t)> work_;
    OwnedGraphExec replay_;
};

}  // namespace phasebake::detail
