// The buffers, streams, graph and pixel kernels on a real GPU. The "engine" waits, then copies its input to its
// output, so a result shows the pixels that an engine would have seen, and a missing wait shows as stale
// ones.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "tensorrt/cuda_runner.hpp"

using namespace phasebake;
using namespace phasebake::detail;
using Bytes = std::vector<std::uint8_t>;

namespace {

constexpr Size kSize{37, 53};  // no whole number of the kernels' blocks
constexpr std::size_t kRow = 3 * kSize.width, kImage = kRow * kSize.height, kPitch = kRow + 11;
constexpr long long kDelayCycles = 100'000'000;

__global__ void delay() {
    for (const auto start = clock64(); clock64() - start < kDelayCycles;) {
    }
}

void must(cudaError_t status) {
    check_cuda(status, "do a step of the test");
}

void copy(void* target, const void* source, std::size_t bytes, cudaStream_t stream) {
    must(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream));
}

enum class Place { Pageable, Pinned, Device };

std::shared_ptr<std::uint8_t> holding(const Bytes& bytes, Place place) {
    std::uint8_t* address = nullptr;
    const auto size = bytes.size();
    if (place == Place::Pageable) address = static_cast<std::uint8_t*>(std::malloc(size));
    if (place == Place::Pinned) must(cudaMallocHost(&address, size));
    if (place == Place::Device) must(cudaMalloc(&address, size));
    copy(address, bytes.data(), size, nullptr);
    must(cudaDeviceSynchronize());
    return {address, [place](std::uint8_t* owned) {
                if (place == Place::Pageable) return std::free(owned);
                place == Place::Pinned ? cudaFreeHost(owned) : cudaFree(owned);
            }};
}

Bytes contents(const std::shared_ptr<std::uint8_t>& memory, std::size_t size = kImage) {
    Bytes bytes(size);
    must(cudaMemcpy(bytes.data(), memory.get(), size, cudaMemcpyDefault));
    return bytes;
}

Bytes noise(unsigned seed) {
    Bytes pixels(kImage);
    std::generate(pixels.begin(), pixels.end(), std::mt19937(seed));
    return pixels;
}

/// The last row has no padding, so that compute-sanitizer sees a read past it.
Bytes padded_bgr(const Bytes& rgb) {
    Bytes bgr(kPitch * (kSize.height - 1) + kRow, 255);
    for (std::size_t i = 0; i < kImage; i += 3) {
        std::reverse_copy(&rgb[i], &rgb[i] + 3, &bgr[i / kRow * kPitch + i % kRow]);
    }
    return bgr;
}

OwnedStream new_stream() {
    cudaStream_t stream = nullptr;
    must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return OwnedStream(stream);
}

struct Echo {
    Echo() {
        graph.batch = 2;
        graph.input = {"image", {2, kSize.height, kSize.width, 3}, {DataType::Uint8, 3, kSize}};
        graph.outputs = {{"labels", graph.input.shape, graph.input.map, &Outputs::labels}};
        runner = std::make_unique<CudaRunner>(graph, 0);
        runner->capture([this](cudaStream_t on, int) {
            delay<<<1, 1, 0, on>>>();
            copy(runner->output(0), runner->input(), graph.input.bytes(), on);
        });
    }

    void enqueue(const std::shared_ptr<std::uint8_t>& pixels, const std::shared_ptr<std::uint8_t>& into,
                 cudaStream_t on) {
        const Image image{pixels.get(), kSize};
        runner->enqueue({&image, 1, {{into.get(), kImage}, {}, {}}}, on);
    }

    const Bytes first = noise(1), second = noise(2), blank = Bytes(kImage);
    Graph graph;
    std::unique_ptr<CudaRunner> runner;
    OwnedStream stream = new_stream(), other_stream = new_stream();
};

}  // namespace

TEST_CASE_FIXTURE(Echo, "RGB, and BGR in padded rows, arrive as packed RGB from host and device memory") {
    auto expected = first;
    expected.insert(expected.end(), second.begin(), second.end());
    const auto bgr_bytes = padded_bgr(second);
    for (const auto place : {Place::Pageable, Place::Pinned, Place::Device}) {
        CAPTURE(int(place));
        const auto rgb = holding(first, place), bgr = holding(bgr_bytes, place);
        const auto both = holding(Bytes(2 * kImage), place);
        const Image images[] = {{rgb.get(), kSize}, {bgr.get(), kSize, ChannelOrder::Bgr, kPitch}};
        runner->run({images, 2, {{both.get(), 2 * kImage}, {}, {}}});
        CHECK(contents(both, 2 * kImage) == expected);
        CHECK(contents(bgr, bgr_bytes.size()) == bgr_bytes);
    }
}

TEST_CASE_FIXTURE(Echo, "BGR arrives at a planar input as planes of RGB") {
    graph.input = {"image", {2, 3, kSize.height, kSize.width}, {DataType::Float32, 3, kSize}};
    runner = std::make_unique<CudaRunner>(graph, 0);
    runner->capture([](cudaStream_t, int) {});
    const auto bgr = padded_bgr(first);
    const Image image{bgr.data(), kSize, ChannelOrder::Bgr, kPitch};
    runner->run({&image, 1, {}});
    std::vector<float> planes(kImage), expected(kImage);
    must(cudaMemcpy(planes.data(), runner->input(), 4 * kImage, cudaMemcpyDefault));
    for (std::size_t i = 0; i < kImage; ++i) expected[i % 3 * (kImage / 3) + i / 3] = first[i];
    CHECK(planes == expected);
}

TEST_CASE_FIXTURE(Echo, "enqueue follows the caller's stream, and does not wait for it") {
    for (const cudaStream_t on : {stream.get(), cudaStream_t(nullptr), cudaStreamPerThread}) {
        const auto source = holding(first, Place::Device), frame = holding(blank, Place::Device);
        const auto result = holding(blank, Place::Device), seen = holding(blank, Place::Pinned);
        delay<<<1, 1, 0, on>>>();
        copy(frame.get(), source.get(), kImage, on);
        enqueue(frame, result, on);
        copy(seen.get(), result.get(), kImage, on);
        CHECK(cudaStreamQuery(on) == cudaErrorNotReady);
        must(cudaStreamSynchronize(on));
        CHECK(contents(seen) == first);
    }
}

TEST_CASE_FIXTURE(Echo, "frames on two streams take turns") {
    const auto one = holding(first, Place::Device), other = holding(second, Place::Device);
    const auto result = holding(blank, Place::Device), other_result = holding(blank, Place::Device);
    enqueue(one, result, stream.get());
    enqueue(other, other_result, other_stream.get());
    must(cudaDeviceSynchronize());
    CHECK(contents(result) == first);
    CHECK(contents(other_result) == second);
}

TEST_CASE_FIXTURE(Echo, "destruction waits for a frame on the caller's stream") {
    const auto frame = holding(first, Place::Device), result = holding(blank, Place::Pinned);
    enqueue(frame, result, stream.get());
    runner.reset();
    CHECK(std::memcmp(result.get(), first.data(), kImage) == 0);
}

TEST_CASE_FIXTURE(Echo, "a failure names its cause, and leaves no error behind") {
    const auto fail_in_capture = [calls = 0](cudaStream_t, int) mutable {
        if (++calls == 2) throw Error("not capturable");
    };
    CHECK_NOTHROW(CudaRunner(graph, 0).capture(fail_in_capture));  // it then launches each kernel alone
    auto huge = graph;
    huge.input.map.size = {1 << 20, 1 << 20};
    CHECK_THROWS_WITH_AS(CudaRunner(huge, 0), doctest::Contains("out of memory"), Error);
    CHECK_THROWS_WITH_AS(find_gpu(999), doctest::Contains("no GPU 999"), BackendUnavailable);
    CHECK(cudaGetLastError() == cudaSuccess);
    Bytes result(kImage);
    const Image image{first.data(), kSize};
    runner->run({&image, 1, {result, {}, {}}});
    CHECK(result == first);
}
