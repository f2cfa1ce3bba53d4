#include "cuda_runner.hpp"

#include <cstdio>

#include "swap_channels.hpp"

namespace phasebake::detail {
namespace {

/// cudaMalloc aligns to the 256 bytes that TensorRT asks for.
DeviceMemory allocate(const TensorSpec& spec) {
    void* address = nullptr;
    check_cuda(cudaMalloc(&address, spec.bytes()), "allocate a buffer");
    return DeviceMemory(address);
}

}  // namespace

CudaRunner::CudaRunner(const Graph& graph, int device) : graph_(graph), device_(device) {
    const OnDevice current(device_);
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    stream_.reset(stream);
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    buffers_free_.reset(event);
    input_ = allocate(graph.input);
    for (const auto& spec : graph.outputs) outputs_.push_back(allocate(spec));
}

CudaRunner::~CudaRunner() {
    // Work may still be queued on a caller's stream, or be left on ours by a failed capture.
    cudaEventSynchronize(buffers_free_.get());
    cudaStreamSynchronize(stream_.get());
}

void CudaRunner::capture(const std::function<void(cudaStream_t)>& work) {
    const OnDevice current(device_);
    const auto stream = stream_.get();
    check_cuda(cudaMemsetAsync(input(), 0, graph_.input.bytes(), stream), "clear the input");
    // The first call loads code and allocates, which a capture forbids and a frame should not do.
    work(stream);
    check_cuda(cudaStreamSynchronize(stream), "run the engine");
    work_ = work;
    try {
        record();
    } catch (const Error& error) {
        cudaGetLastError();  // or the next call would take this error for its own
        std::fprintf(stderr, "No CUDA graph was captured, so each kernel is launched alone: %s\n", error.what());
    }
}

void CudaRunner::record() {
    const auto stream = stream_.get();
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph capture");
    cudaGraph_t captured = nullptr;
    try {
        work_(stream);
    } catch (...) {
        if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
        throw;
    }
    check_cuda(cudaStreamEndCapture(stream, &captured), "capture a graph");
    const OwnedGraph recording(captured);
    cudaGraphExec_t replay = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&replay, recording.get(), 0), "instantiate the graph");
    replay_.reset(replay);
}

void CudaRunner::enqueue(const Request& request, cudaStream_t stream) {
    const OnDevice current(device_);
    // Every frame goes through the same buffers, whichever stream the previous one was on.
    check_cuda(cudaStreamWaitEvent(stream, buffers_free_.get(), 0), "wait for the previous frame");
    try {
        queue_frame(request, stream);
    } catch (...) {
        cudaStreamSynchronize(stream);  // no copy may outlive a call that failed
        throw;
    }
}

void CudaRunner::run(const Request& request) {
    enqueue(request, stream_.get());
    check_cuda(cudaStreamSynchronize(stream_.get()), "finish the frame");
}

void CudaRunner::queue_frame(const Request& request, cudaStream_t stream) {
    // cudaMemcpyDefault tells host, device and managed memory apart by the address.
    const auto image_bytes = graph_.input.map.bytes();
    for (int slot = 0; slot < request.count; ++slot) {
        const Image& image = request.images[slot];
        auto* packed = static_cast<std::uint8_t*>(input()) + slot * image_bytes;
        check_cuda(
            cudaMemcpy2DAsync(packed, row_bytes(image), image.pixels, row_stride(image), row_bytes(image),
                              std::size_t(image.size.height), cudaMemcpyDefault, stream),
            "copy the image");
        if (image.order == ChannelOrder::Bgr) {
            check_cuda(swap_red_and_blue(packed, image_bytes / 3, stream), "turn BGR into RGB");
        }
    }
    if (replay_) {
        check_cuda(cudaGraphLaunch(replay_.get(), stream), "launch the graph");
    } else {
        work_(stream);
    }
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
        const auto& spec = graph_.outputs[index];
        if (void* destination = (request.outputs.*spec.destination).data) {
            check_cuda(cudaMemcpyAsync(destination, output(index), spec.map.bytes() * request.count,
                                       cudaMemcpyDefault, stream),
                       "copy an output");
        }
    }
    check_cuda(cudaEventRecord(buffers_free_.get(), stream), "mark the end of the frame");
}

}  // namespace phasebake::detail
