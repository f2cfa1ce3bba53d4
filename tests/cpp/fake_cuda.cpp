#include "fake_cuda.hpp"

#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "tensorrt/pixel_kernels.hpp"

namespace {

/// Plain data, so that queuing a step allocates nothing and the tests can count the library's allocations.
struct Step {
    void (*action)(const Step&);
    void* target = nullptr;
    const void* source = nullptr;
    std::size_t count = 0, rows = 1, target_pitch = 0, source_pitch = 0;
    void (*work)(void*) = nullptr;
};

}  // namespace

struct CUgraph_st {
    std::vector<Step> steps;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUevent_st {
    cudaStream_t stream = nullptr;
    std::size_t position = 0;
};
struct CUstream_st {
    CUstream_st() { steps.reserve(256); }

    std::vector<Step> steps;
    std::size_t done = 0;
    std::unique_ptr<CUgraph_st> capture;
};

namespace {

cudaError_t push(cudaStream_t stream, const Step& step) {
    (stream->capture ? stream->capture->steps : stream->steps).push_back(step);
    return cudaSuccess;
}

cudaError_t finish(cudaStream_t stream, std::size_t position) {
    while (stream && stream->done < position) {
        const Step& step = stream->steps[stream->done++];
        step.action(step);
    }
    return cudaSuccess;
}

template <class T>
cudaError_t hand_out(T** handle, T* created) {
    *handle = created;
    ++fake_cuda::live_handles;
    return cudaSuccess;
}

template <class T>
cudaError_t take_back(T* handle) {
    delete handle;
    --fake_cuda::live_handles;
    return cudaSuccess;
}

void copy(const Step& step) {
    for (std::size_t row = 0; row < step.rows; ++row) {
        std::memcpy(static_cast<char*>(step.target) + row * step.target_pitch,
                    static_cast<const char*>(step.source) + row * step.source_pitch, step.count);
    }
}

void swap_channels(const Step& step) {
    auto* pixels = static_cast<char*>(step.target);
    for (std::size_t index = 0; index < step.count; ++index)
        std::swap(pixels[3 * index], pixels[3 * index + 2]);
}

void spread(const Step& step) {
    const auto* pixels = static_cast<const std::uint8_t*>(step.source);
    for (std::size_t index = 0; index < 3 * step.count; ++index)
        static_cast<float*>(step.target)[index % 3 * step.count + index / 3] = pixels[index];
}

}  // namespace

void fake_cuda::launch(cudaStream_t stream, void (*work)(void*), void* argument) {
    Step step{[](const Step& own) { own.work(own.target); }, argument};
    step.work = work;
    push(stream, step);
}

cudaError_t phasebake::detail::swap_red_and_blue(std::uint8_t* pixels, std::size_t count,
                                                 cudaStream_t stream) {
    ++fake_cuda::channel_swaps;
    return push(stream, {swap_channels, pixels, nullptr, count});
}

cudaError_t phasebake::detail::spread_to_planes(const std::uint8_t* pixels, float* planes, std::size_t count,
                                                cudaStream_t stream) {
    return push(stream, {spread, planes, pixels, count});
}

// clang-format off
const char* cudaGetErrorString(cudaError_t) { return "out of memory"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { *count = 2; return cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { *device = fake_cuda::current_device; return cudaSuccess; }
cudaError_t cudaSetDevice(int device) { fake_cuda::current_device = device; return cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return hand_out(stream, new CUstream_st); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return take_back(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return finish(stream, stream->steps.size()); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return hand_out(event, new CUevent_st); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return take_back(event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return finish(event->stream, event->position); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return take_back(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return take_back(graph); }
// clang-format on

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
    std::strcpy(properties->name, "Orin");
    properties->major = 8;
    properties->minor = 7;
    properties->integrated = 1;
    properties->multiProcessorCount = 8;
    properties->totalGlobalMem = std::size_t(7620) << 20;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
    if (fake_cuda::allocations_left-- == 0) return cudaErrorMemoryAllocation;
    return hand_out(address, std::malloc(bytes));
}

cudaError_t cudaFree(void* address) {
    std::free(address);
    --fake_cuda::live_handles;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void** address, std::size_t bytes) {
    ++fake_cuda::pinned_buffers;
    return cudaMalloc(address, bytes);
}

cudaError_t cudaFreeHost(void* address) {
    --fake_cuda::pinned_buffers;
    return cudaFree(address);
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t) {
    std::memset(address, value, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
    return push(stream, {copy, target, source, bytes});
}

cudaError_t cudaMemcpy2DAsync(void* target, std::size_t target_pitch, const void* source,
                              std::size_t source_pitch, std::size_t width, std::size_t rows, cudaMemcpyKind,
                              cudaStream_t stream) {
    return push(stream, {copy, target, source, width, rows, target_pitch, source_pitch});
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    *event = {stream, stream->steps.size()};
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    const auto wait = [](const Step& step) { finish(static_cast<cudaStream_t>(step.target), step.count); };
    return push(stream, {wait, event->stream, nullptr, event->position});
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    stream->capture = std::make_unique<CUgraph_st>();
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    return hand_out(graph, stream->capture.release());
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t graph, unsigned long long) {
    return hand_out(replay, new CUgraphExec_st{*graph});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream) {
    ++fake_cuda::graph_launches;
    for (const auto& step : replay->steps) push(stream, step);
    return cudaSuccess;
}
