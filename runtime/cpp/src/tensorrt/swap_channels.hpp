// The library's one kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace phasebake::detail {

/// Turn `count` packed BGR pixels in device memory into RGB, in place.
cudaError_t swap_red_and_blue(std::uint8_t* pixels, std::size_t count, cudaStream_t stream);

}  // namespace phasebake::detail
