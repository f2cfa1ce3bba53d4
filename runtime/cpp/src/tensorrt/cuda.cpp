#include "cuda.hpp"

#include "../text.hpp"

namespace phasebake::detail {

void check_cuda(cudaError_t status, const char* action) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the host program's next check would take this error for its own
    throw Error(text("CUDA could not ", action, ": ", cudaGetErrorString(status), "."));
}

Gpu find_gpu(int device) {
    int count = 0;
    if (const auto status = cudaGetDeviceCount(&count); status != cudaSuccess) {
        throw BackendUnavailable(text("No usable CUDA GPU (", cudaGetErrorString(status),
                                      "). The tensorrt backend needs an NVIDIA GPU and a driver for CUDA ",
                                      CUDART_VERSION / 1000, "; without one, use ort-cpu."));
    }
    if (device >= count) {
        throw BackendUnavailable(
            text("There is no GPU ", device, ": this machine has ", count, ", counted from 0."));
    }
    cudaDeviceProp properties{};
    check_cuda(cudaGetDeviceProperties(&properties, device), "describe the GPU");
    std::string name = properties.name;
    if (properties.integrated) {  // Jetson's AGX, NX and Nano are all called Orin
        const auto gibibytes = ((properties.totalGlobalMem - 1) >> 30) + 1;
        name += text(" (", properties.multiProcessorCount, " SMs, ", gibibytes, " GiB)");
    }
    return {name, 10 * properties.major + properties.minor};
}

OnDevice::OnDevice(int device) : device_(device) {
    check_cuda(cudaGetDevice(&previous_), "tell the current GPU");
    check_cuda(cudaSetDevice(device), "select the GPU");
}

OnDevice::~OnDevice() {
    if (previous_ != device_) cudaSetDevice(previous_);
}

}  // namespace phasebake::detail
