#include "cuda_runner.hpp"

#include "../log.hpp"
#include "../pixels.hpp"
#include "pixel_kernels.hpp"

namespace phasebake::detail {

DeviceMemory allocate_on_device(std::size_t bytes) {
    void* address = nullptr;
    check_cuda(cudaMalloc(&address, bytes), "allocate a buffer");
    return DeviceMemory(address);
}

CudaRunner::CudaRunner(const Graph& graph, int device) : graph_(graph), device_(device) {
    const OnDevice current(device_);
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    stream_.reset(stream);
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    buffers_free_.reset(event);
    input_ = allocate_on_device(graph.input.bytes());
    for (const auto& spec : graph.outputs) outputs_.push_back(allocate_on_device(spec.bytes()));
    rooms_.resize(outputs_.size());
    if (graph.planar()) packed_ = allocate_on_device(graph.input.map.elements());
}

CudaRunner::~CudaRunner() {
    // Work may still be queued on a caller's stream, or be left on ours by a failed capture.
    cudaEventSynchronize(buffers_free_.get());
    cudaStreamSynchronize(stream_.get());
}

void* CudaRunner::room_for(std::size_t index) {
    if (void* address = nullptr; !rooms_[index]) {
        const OnDevice current(device_);
        check_cuda(cudaMallocHost(&address, graph_.outputs[index].bytes()), "allocate pinned memory");
        rooms_[index].reset(address);
    }
    return rooms_[index].get();
}

void CudaRunner::capture(const Work& work) {
    const OnDevice current(device_);
    work_ = work;
    prepare(graph_.batch);
}

void CudaRunner::prepare(int batch) {
    const auto stream = stream_.get();
    check_cuda(cudaEventSynchronize(buffers_free_.get()), "wait for the previous frame");
    check_cuda(cudaMemsetAsync(input(), 0, graph_.input.bytes(), stream), "clear the input");
    // The first call loads code and allocates, which a capture forbids and a frame should not do.
    try {
        work_(stream, batch);
    } catch (...) {
        cudaStreamSynchronize(stream);  // nothing may be left to write to the buffers
        throw;
    }
    check_cuda(cudaStreamSynchronize(stream), "run the engine");
    auto& replay = replays_[batch];
    try {
        replay = record(batch);
    } catch (const Error& error) {
        cudaGetLastError();  // or the next call would take this error for its own
        log(LogLevel::Warning,
            text("No CUDA graph was captured, so each kernel is launched alone: ", error.what()));
    }
}

OwnedGraphExec CudaRunner::record(int batch) {
    const auto stream = stream_.get();
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph capture");
    cudaGraph_t captured = nullptr;
    try {
        work_(stream, batch);
    } catch (...) {
        if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
        throw;
    }
    check_cuda(cudaStreamEndCapture(stream, &captured), "capture a graph");
    const OwnedGraph recording(captured);
    cudaGraphExec_t replay = nullptr;
    check_cuda(cudaGraphInstantiateWithFlags(&replay, recording.get(), 0), "instantiate the graph");
    return OwnedGraphExec(replay);
}

void CudaRunner::enqueue(const Request& request, cudaStream_t stream) {
    const OnDevice current(device_);
    if (const int batch = graph_.batch_for(request.count); !replays_.count(batch)) prepare(batch);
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

void CudaRunner::queue_image(const Image& image, int slot, cudaStream_t stream) {
    const auto values = graph_.input.map.elements();
    auto* own = static_cast<std::uint8_t*>(input()) + slot * graph_.input.map.bytes();
    const bool spreads = graph_.planar() && image.order != ChannelOrder::FloatNchw;
    auto* packed = spreads ? static_cast<std::uint8_t*>(packed_.get()) : own;
    auto* next = packed;
    for (const auto& plane : planes_of(image)) {
        if (!plane.rows) continue;
        // cudaMemcpyDefault tells host, device and managed memory apart by the address.
        check_cuda(cudaMemcpy2DAsync(next, plane.row_bytes, plane.start, plane.stride, plane.row_bytes,
                                     plane.rows, cudaMemcpyDefault, stream),
                   "copy the image");
        next += plane.bytes();
    }
    if (image.order == ChannelOrder::Bgr && graph_.order == ChannelOrder::Rgb) {
        check_cuda(swap_red_and_blue(packed, values / 3, stream), "turn BGR into RGB");
    }
    if (spreads) {
        auto* planes = reinterpret_cast<float*>(own);
        check_cuda(spread_to_planes(packed, planes, values / 3, stream), "turn the image into planes");
    }
}

void CudaRunner::queue_frame(const Request& request, cudaStream_t stream) {
    for (int slot = 0; slot < request.count; ++slot) queue_image(request.images[slot], slot, stream);
    const int batch = graph_.batch_for(request.count);
    if (const auto& replay = replays_.at(batch)) {
        check_cuda(cudaGraphLaunch(replay.get(), stream), "launch the graph");
    } else {
        work_(stream, batch);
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
