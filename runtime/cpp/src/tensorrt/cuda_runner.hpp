// Fixed buffers, a stream, and a CUDA graph for each batch size, around one piece of GPU work.
#pragma once

#include <functional>
#include <map>

#include "../session.hpp"
#include "cuda.hpp"

namespace phasebake::detail {

/// cudaMalloc aligns to the 256 bytes that TensorRT asks for.
DeviceMemory allocate_on_device(std::size_t bytes);

/// Bind the work to `input()` and `output(i)`, `capture` it, then `run` or `enqueue` it.
class CudaRunner {
public:
    /// Launches on a stream, for that many images.
    using Work = std::function<void(cudaStream_t, int)>;

    CudaRunner(const Graph& graph, int device);
    ~CudaRunner();

    void* input() const { return input_.get(); }
    void* output(std::size_t index) const { return outputs_[index].get(); }
    /// Pinned host memory for an output, made when it is first asked for.
    void* room_for(std::size_t index);

    /// Record what `work` launches, so that a frame is one launch: now for a full batch, and for any other
    /// size when it is first met. Where that fails, it says so, and each frame calls `work`.
    void capture(const Work& work);
    void enqueue(const Request& request, cudaStream_t stream);
    void run(const Request& request);

private:
    void prepare(int batch);
    OwnedGraphExec record(int batch);
    void queue_image(const Image& image, int slot, cudaStream_t stream);
    void queue_frame(const Request& request, cudaStream_t stream);

    const Graph& graph_;
    int device_;
    OwnedStream stream_;
    OwnedEvent buffers_free_;
    DeviceMemory input_;
    std::vector<DeviceMemory> outputs_;
    std::vector<PinnedMemory> rooms_;
    DeviceMemory packed_;  ///< One image, on its way to a planar input.
    Work work_;
    std::map<int, OwnedGraphExec> replays_;
};

}  // namespace phasebake::detail
