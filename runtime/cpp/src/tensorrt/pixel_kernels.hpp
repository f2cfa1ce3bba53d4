// The kernels that bring a caller's pixels into the form that a graph takes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace phasebake::detail {

/// Turn `count` packed BGR pixels in device memory into RGB, in place.
cudaError_t swap_red_and_blue(std::uint8_t* pixels, std::size_t count, cudaStream_t stream);
/// Spread `count` packed RGB pixels in device memory over three planes of floats.
cudaError_t spread_to_planes(const std::uint8_t* pixels, float* planes, std::size_t count, cudaStream_t stream);

}  // namespace phasebake::detail
