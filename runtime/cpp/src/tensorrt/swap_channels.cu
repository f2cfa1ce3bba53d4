#include "swap_channels.hpp"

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

}  // namespace

cudaError_t swap_red_and_blue(std::uint8_t* pixels, std::size_t count, cudaStream_t stream) {
    // Unlike <<<>>> with cudaGetLastError, this reports no earlier error of the host program's.
    void* arguments[] = {&pixels, &count};
    const auto blocks = unsigned((count + kThreads - 1) / kThreads);
    return cudaLaunchKernel(swap_kernel, dim3(blocks), dim3(kThreads), arguments, 0, stream);
}

}  // namespace phasebake::detail
