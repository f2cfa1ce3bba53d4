// A double for the CUDA runtime. Its memory is the host's, and a stream's work is done only when
// something waits for it, so a missing wait gives a wrong result.
#pragma once

#include <cuda_runtime_api.h>

namespace fake_cuda {

/// Queue `work(argument)` on a stream, or record it if the stream is being captured.
void launch(cudaStream_t stream, void (*work)(void*), void* argument);

inline int current_device = 0;
inline int live_handles = 0;
inline int pinned_buffers = 0;
inline int graph_launches = 0;
inline int channel_swaps = 0;
/// If not negative, this many more allocations succeed.
inline int allocations_left = -1;

}  // namespace fake_cuda
