// Enough of CUDA for ONNX Runtime to place a graph and copy its weights. No kernel runs.
// library.py adds every other function that it links, each as a bare success.
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#define DONE(...) { __VA_ARGS__; return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) DONE(*count = 1)
cudaError_t cudaGetDevice(int* device) DONE(*device = 0)
cudaError_t cudaDriverGetVersion(int* version) DONE(*version = CUDART_VERSION)
cudaError_t cudaRuntimeGetVersion(int* version) DONE(*version = CUDART_VERSION)
cudaError_t cudaMemGetInfo(size_t* available, size_t* total) DONE(*available = *total = (size_t)1 << 33)
cudaError_t cudaMalloc(void** address, size_t bytes) DONE(*address = malloc(bytes))
cudaError_t cudaMallocHost(void** address, size_t bytes) DONE(*address = malloc(bytes))
cudaError_t cudaFree(void* address) DONE(free(address))
cudaError_t cudaFreeHost(void* address) DONE(free(address))
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind) DONE(memcpy(to, from, bytes))

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream)
    DONE(memcpy(to, from, bytes))

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
    *properties = (struct cudaDeviceProp){.name = "Stand-in", .major = 8, .minor = 9, .multiProcessorCount = 1};
    return cudaSuccess;
}
