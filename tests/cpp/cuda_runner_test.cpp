// The buffers, streams and graph around an engine, against the CUDA double. The "engine" copies its
// input to its output, so a result shows the pixels that an engine would have seen.
#include "tensorrt/cuda_runner.hpp"

#include <cstring>

#include "fake_cuda.hpp"
#include "harness.hpp"

using namespace phasebake;
using namespace phasebake::detail;
using doctest::Contains;
using Bytes = std::vector<std::uint8_t>;

namespace {

constexpr Size kSize{2, 2};
constexpr int kDevice = 1;
const Bytes kRgb{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
const Bytes kPaddedBgr{3, 2, 1, 6, 5, 4, 99, 99, 9, 8, 7, 12, 11, 10};

Graph echo_graph() {
    Graph graph;
    graph.batch = 2;
    graph.input = {"image", {2, 2, 2, 3}, {DataType::Uint8, 3, kSize}};
    graph.outputs = {{"labels", {2, 2, 6}, {DataType::Uint8, 1, {2, 6}}, &Outputs::labels}};
    return graph;
}

OwnedStream new_stream() {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, 0);
    return OwnedStream(stream);
}

void echo(void* argument) {
    const auto* runner = static_cast<CudaRunner*>(argument);
    std::memcpy(runner->output(0), runner->input(), 2 * kRgb.size());
}

struct Captured {
    Captured() {
        runner->capture([this](cudaStream_t on, int) {
            ++enqueues;
            CHECK(fake_cuda::current_device == kDevice);
            fake_cuda::launch(on, echo, runner.get());
        });
    }

    Graph graph = echo_graph();
    OwnedStream stream = new_stream(), other_stream = new_stream();
    Image image{kRgb.data(), kSize};
    Bytes result = Bytes(kRgb.size()), other_result = result;
    std::unique_ptr<CudaRunner> runner = std::make_unique<CudaRunner>(graph, kDevice);
    int enqueues = 0;
};

}  // namespace

TEST_CASE_FIXTURE(Captured, "RGB, and BGR in padded rows, reach their slots as packed RGB") {
    const Image images[] = {image, {kPaddedBgr.data(), kSize, ChannelOrder::Bgr, 8, Memory::Device}};
    Bytes both(24), expected = kRgb;
    expected.insert(expected.end(), kRgb.begin(), kRgb.end());
    runner->run({images, 2, {both, {}, {}}});
    CHECK(both == expected);
    CHECK(fake_cuda::current_device == 0);
}

TEST_CASE_FIXTURE(Captured, "a frame is one graph launch, and allocates nothing") {
    fake_cuda::graph_launches = 0;
    CHECK(allocations_during([&] { runner->run({&image, 1, {result, {}, {}}}); }) == 0);
    CHECK(result == kRgb);
    CHECK(fake_cuda::graph_launches == 1);
    CHECK(enqueues == 2);  // the warm-up and the capture
}

TEST_CASE_FIXTURE(Captured, "enqueue does not wait, and a frame on another stream waits for the one before") {
    runner->enqueue({&image, 1, {result, {}, {}}}, stream.get());
    runner->enqueue({&image, 1, {other_result, {}, {}}}, other_stream.get());
    CHECK(result == Bytes(12));
    cudaStreamSynchronize(other_stream.get());
    CHECK(result == kRgb);
    CHECK(other_result == kRgb);
}

TEST_CASE_FIXTURE(Captured, "destruction waits for a frame on the caller's stream") {
    runner->enqueue({&image, 1, {result, {}, {}}}, stream.get());
    runner.reset();
    CHECK(result == kRgb);
}

TEST_CASE("a failure names its cause and leaks nothing") {
    const auto graph = echo_graph();
    fake_cuda::allocations_left = 1;
    CHECK_THROWS_WITH_AS(CudaRunner(graph, kDevice), Contains("allocate a buffer: out of memory"), Error);
    const auto fail = [](cudaStream_t, int) { throw Error("cannot run"); };
    CHECK_THROWS_WITH_AS(CudaRunner(graph, kDevice).capture(fail), "cannot run", Error);
    CHECK(fake_cuda::live_handles == 0);
    CHECK(fake_cuda::current_device == 0);
}

TEST_CASE_FIXTURE(Captured, "work that cannot be captured is launched for each frame") {
    runner = std::make_unique<CudaRunner>(graph, kDevice);
    enqueues = fake_cuda::graph_launches = 0;
    std::string said;
    set_log_callback([&](LogLevel, const char* message) { said += message; });
    runner->capture([this](cudaStream_t on, int) {
        if (++enqueues == 2) throw Error("not capturable");
        fake_cuda::launch(on, echo, runner.get());
    });
    set_log_callback(nullptr);
    CHECK(said == "No CUDA graph was captured, so each kernel is launched alone: not capturable");
    runner->run({&image, 1, {result, {}, {}}});
    CHECK(result == kRgb);
    CHECK(fake_cuda::graph_launches == 0);
}

TEST_CASE_FIXTURE(Captured, "each size of a variable batch is captured once, after the frame before it") {
    graph.variable_batch = true;
    std::vector<int> batches;
    runner = std::make_unique<CudaRunner>(graph, kDevice);
    runner->capture([&](cudaStream_t on, int batch) {
        batches.push_back(batch);
        fake_cuda::launch(on, echo, runner.get());
    });
    const Image pair[] = {image, image};
    Bytes both(24);
    runner->enqueue({pair, 2, {both, {}, {}}}, stream.get());
    runner->run({&image, 1, {result, {}, {}}});
    CHECK(Bytes(both.begin() + 12, both.end()) == kRgb);
    CHECK(result == kRgb);
    CHECK(allocations_during([&] { runner->run({&image, 1, {result, {}, {}}}); }) == 0);
    CHECK(batches == std::vector{2, 2, 1, 1});  // a warm-up and a capture each
}

TEST_CASE_FIXTURE(Captured, "RGB and BGR reach a planar input as planes of RGB") {
    graph.input = {"image", {2, 3, 2, 2}, {DataType::Float32, 3, kSize}};
    runner = std::make_unique<CudaRunner>(graph, kDevice);
    runner->capture([](cudaStream_t, int) {});
    const Image images[] = {image, {kPaddedBgr.data(), kSize, ChannelOrder::Bgr, 8}};
    runner->run({images, 2, {}});
    const std::vector<float> planes{1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12};
    const auto* input = static_cast<const float*>(runner->input());
    CHECK(std::vector(input, input + 12) == planes);
    CHECK(std::vector(input + 12, input + 24) == planes);

    const std::vector<float> reversed(planes.rbegin(), planes.rend());
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(reversed.data());
    const Image mixed[] = {image, {bytes, kSize, ChannelOrder::FloatNchw, 0, Memory::Device}};
    runner->run({mixed, 2, {}});
    CHECK(std::vector(input, input + 12) == planes);
    CHECK(std::vector(input + 12, input + 24) == reversed);
}

TEST_CASE_FIXTURE(Captured, "the room for a map that the host will resample is pinned once, for the batch") {
    auto* room = static_cast<std::uint8_t*>(runner->room_for(0));
    CHECK(runner->room_for(0) == room);
    CHECK(fake_cuda::pinned_buffers == 1);
    const Image pair[] = {image, image};
    runner->run({pair, 2, {{room, 24}, {}, {}}});
    CHECK(Bytes(room + 12, room + 24) == kRgb);
    runner.reset();
    CHECK(fake_cuda::pinned_buffers == 0);
}

TEST_CASE_FIXTURE(Captured, "frames in the graph's own form are copied with no kernel") {
    const Bytes luma{1, 2, 3, 4, 99, 5, 6, 7, 8}, chroma{9, 10, 11, 12};
    const Bytes surface{1, 2, 3, 4, 99, 5, 6, 7, 8, 99, 9, 10, 11, 12};
    const Image frames[] = {
        image,
        {kRgb.data(), kSize, ChannelOrder::Bgr},
        {surface.data(), {2, 4}, ChannelOrder::Nv12, 5, Memory::Device, Yuv::Bt709},
        {luma.data(), {2, 4}, ChannelOrder::Nv12, 5, Memory::Device, Yuv::Bt709, chroma.data()},
        {surface.data(), {3, 2}, ChannelOrder::Yuyv, 5, Memory::Device, Yuv::Bt709}};
    fake_cuda::channel_swaps = 0;
    for (const auto& frame : frames) {
        graph.order = frame.order;
        const Image pair[] = {frame, frame};
        Bytes both(24);
        cudaMemsetAsync(runner->input(), 0, both.size(), stream.get());
        runner->enqueue({pair, 2, {both, {}, {}}}, stream.get());
        cudaStreamSynchronize(stream.get());
        CHECK(Bytes(both.begin(), both.begin() + 12) == kRgb);
        CHECK(Bytes(both.begin() + 12, both.end()) == kRgb);
    }
    CHECK(fake_cuda::channel_swaps == 0);
}

TEST_CASE("a GPU is found by its number") {
    CHECK(find_gpu(1).name == "Orin (8 SMs, 8 GiB)");
    CHECK(find_gpu(1).capability == 87);
    CHECK_THROWS_WITH_AS(find_gpu(2), Contains("no GPU 2: this machine has 2"), BackendUnavailable);
}
