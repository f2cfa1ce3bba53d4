#include "pixel_kernels.hpp"

namespace phasebake::detail {
namespace {

constexpr unsigned kThreads = 256;

__global__ void swap_kernel(std::uint8_t* pixels, std::size_t count) {
    const std::size_t index = std::size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= count) return;
    std::uint8_t* pixel = pixels + 3 * index;
    const std::uint8_t blue = pixel[0];
    pixel[0] = pixel[2];
    pixel[2] = blue;
}

__global__ void spread_kernel(const std::uint8_t* pixels, float* planes, std::size_t count) {
    const std::size_t index = std::size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index >= count) return;
    for (int channel = 0; channel < 3; ++channel) planes[channel * count + index] = pixels[3 * index + channel];
}

dim3 blocks_for(std::size_t count) {
    return dim3(unsigned((count + kThreads - 1) / kThreads));
}

}  // namespace

cudaError_t swap_red_and_blue(std::uint8_t* pixels, std::size_t count, cudaStream_t stream) {
    // Unlike <<<>>> with cudaGetLastError, this reports no earlier error of the host program's.
    void* arguments[] = {&pixels, &count};
    return cudaLaunchKernel(swap_kernel, blocks_for(count), dim3(kThreads), arguments, 0, stream);
}

cudaError_t spread_to_planes(const std::uint8_t* pixels, float* planes, std::size_t count, cudaStream_t stream) {
    void* arguments[] = {&pixels, &planes, &count};
    return cudaLaunchKernel(spread_kernel, blocks_for(count), dim3(kThreads), arguments, 0, stream);
}

}  // namespace phasebake::detail
