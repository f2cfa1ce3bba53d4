// Checked calls into the CUDA runtime, and owners for what they create.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "../engine_store.hpp"

namespace phasebake::detail {

void check_cuda(cudaError_t status, const char* action);

/// The GPU with this number, or an error that says why there is none.
Gpu find_gpu(int device);

/// The current device belongs to the calling thread, which gets its own back.
class OnDevice {
public:
    explicit OnDevice(int device);
    OnDevice(const OnDevice&) = delete;
    OnDevice& operator=(const OnDevice&) = delete;
    ~OnDevice();

private:
    int device_;
    int previous_ = 0;
};

/// A failed release is ignored: after a fault every CUDA call repeats it, and the first one reported it.
template <auto Release>
struct Releaser {
    template <class Handle>
    void operator()(Handle handle) const {
        Release(handle);
    }
};

using DeviceMemory = std::unique_ptr<void, Releaser<cudaFree>>;
using PinnedMemory = std::unique_ptr<void, Releaser<cudaFreeHost>>;
using OwnedStream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using OwnedEvent = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;
using OwnedGraph = std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>>;
using OwnedGraphExec = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;

}  // namespace phasebake::detail
