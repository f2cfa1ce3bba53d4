// The public interface on ONNX Runtime. BUNDLE names a segmentation bundle: K = 1 and 4, 28x42, batch 2.
// FRAME_BUNDLE names one for NV12 (bt709) frames of 126x224.
#include <algorithm>
#include <cstdlib>
#include <future>
#include <phasebake/phasebake.hpp>
#include <random>

#include "harness.hpp"

using namespace phasebake;
using doctest::Contains;

namespace {

constexpr Size kSize{28, 42};

Bundle bundle() {
    return Bundle(std::getenv("BUNDLE"));
}

std::vector<std::uint8_t> noise(unsigned seed, std::size_t bytes = 3 * kSize.height * kSize.width) {
    std::vector<std::uint8_t> pixels(bytes);
    std::generate(pixels.begin(), pixels.end(), std::mt19937(seed));
    return pixels;
}

struct Loaded {
    Predictor predictor{bundle()};
    std::vector<std::uint8_t> first = noise(1), second = noise(2);
    Image image{first.data(), kSize};
    std::vector<std::uint8_t> labels = std::vector<std::uint8_t>(predictor.info().labels->elements());

    std::vector<float> dense_of(const std::vector<Image>& images) {
        std::vector<float> dense(predictor.info().dense->elements() * images.size());
        predictor.run(images.data(), int(images.size()), {{}, dense, {}});
        return dense;
    }
};

}  // namespace

TEST_CASE("a bundle describes itself") {
    CHECK(bundle().ks() == std::vector{1, 4});
    CHECK(bundle().sizes() == std::vector{kSize});
    CHECK(bundle().task() == "segmentation");
    const Predictor predictor(bundle());
    CHECK(predictor.info().k == 4);
    CHECK(predictor.info().precision == "fp32");
    CHECK(bundle().class_names().size() == predictor.info().dense->channels);
}

TEST_CASE_FIXTURE(Loaded, "each slot of a batch gives what the image gives alone") {
    const Image other{second.data(), kSize};
    auto apart = dense_of({image});
    const auto more = dense_of({other});
    REQUIRE(apart != more);
    apart.insert(apart.end(), more.begin(), more.end());
    const auto together = dense_of({image, other});
    CHECK(std::equal(apart.begin(), apart.end(), together.begin(),
                     [](float a, float b) { return std::abs(a - b) < 1e-5F; }));
}

TEST_CASE_FIXTURE(Loaded, "a frame allocates nothing outside ONNX Runtime") {
    std::vector<float> dense(predictor.info().dense->elements());
    image.order = ChannelOrder::Bgr;
    CHECK(allocations_during([&] { predictor.run(image, {labels, dense, {}}); }) == 0);
    CHECK(allocations_during([&] { predictor.run(image, {labels, {}, {}}); }) == 0);
    CHECK(allocations_during([] { bundle(); }) > 0);
}

TEST_CASE_FIXTURE(Loaded, "threads that share a predictor get their own results") {
    const auto stays_the_same = [&](Image own, std::vector<float> expected) {
        for (int run = 0; run < 30; ++run) {
            if (dense_of({own}) != expected) return false;
        }
        return true;
    };
    const Image other{second.data(), kSize};
    const auto expected = dense_of({image});
    auto elsewhere = std::async(std::launch::async, stays_the_same, other, dense_of({other}));
    CHECK(stays_the_same(image, expected));
    CHECK(elsewhere.get());
}

TEST_CASE_FIXTURE(Loaded, "a wrong call is refused with its cause, and the next one works") {
    const auto before = dense_of({image});
    const Outputs outputs{labels, {}, {}};
    const auto refused = [&](const Image& given, const Outputs& into, const char* cause) {
        CHECK_THROWS_WITH_AS(predictor.run(given, into), Contains(cause), InputError);
    };
    refused({nullptr, kSize}, outputs, "no pixels");
    refused({first.data(), {42, 28}}, outputs, "must be 28x42 (height x width), in rgb or bgr; got 42x28");
    refused({first.data(), kSize, ChannelOrder::Grey}, outputs, "got 28x42, in grey");
    refused({first.data(), kSize, ChannelOrder::Rgb, 42}, outputs, "a row takes 126");
    refused({first.data(), kSize, ChannelOrder::Rgb, 0, Memory::Device}, outputs,
            "Only the tensorrt backend");
    refused(image, {{labels.data(), labels.size(), Memory::Device}, {}, {}}, "Only the tensorrt backend");
    refused(image, {}, "at least one output");
    refused(image, {{labels.data(), labels.size() - 1}, {}, {}}, "has 1175 bytes; it needs 1176");
    refused(image, {{nullptr, labels.size()}, {}, {}}, "no address");
    refused(image, {{}, {}, labels}, "no variance output");
    const Image three[] = {image, image, image};
    CHECK_THROWS_WITH_AS(predictor.run(three, 3, outputs), Contains("Give 1 to 2 images"), InputError);
    CHECK_THROWS_WITH_AS(predictor.run(three, 2, outputs), Contains("it needs 2352"), InputError);
    CHECK_THROWS_WITH_AS(predictor.enqueue(image, outputs, nullptr), Contains("CUDA stream"), InputError);
    CHECK(dense_of({image}) == before);
}

TEST_CASE("a frame bundle takes its own form alone, with the second plane anywhere") {
    Predictor predictor{Bundle(std::getenv("FRAME_BUNDLE"))};
    const auto& info = predictor.info();
    constexpr Size kFrame{126, 224};
    constexpr std::size_t kPitch = 256;
    CHECK(info.size == Size{60, 90});
    REQUIRE(info.input_size == kFrame);
    const auto whole = noise(1, 189 * 224);
    std::vector<std::uint8_t> chroma(62 * kPitch + 224), expected(126 * 224), labels = expected;
    for (int y = 0; y < 63; ++y) std::copy_n(&whole[(126 + y) * 224], 224, &chroma[y * kPitch]);
    const std::vector<std::uint8_t> luma(whole.begin(), whole.begin() + 126 * 224);
    const auto nv12 = [](const auto& pixels, Size size, Yuv yuv) {
        return Image{pixels.data(), size, ChannelOrder::Nv12, 0, Memory::Host, yuv};
    };
    predictor.run(nv12(whole, kFrame, Yuv::Bt709), {expected, {}, {}});
    auto apart = nv12(luma, kFrame, Yuv::Bt709);
    apart.chroma = chroma.data();
    apart.chroma_stride = kPitch;
    CHECK(allocations_during([&] { predictor.run(apart, {labels, {}, {}}); }) == 0);
    CHECK(labels == expected);

    const auto refused = [&](const Image& given, const char* cause) {
        CHECK_THROWS_WITH_AS(predictor.run(given, {labels, {}, {}}), Contains(cause), InputError);
    };
    refused(nv12(whole, info.size, Yuv::Bt709), "126x224 (height x width), in nv12 (bt709); got 60x90");
    refused(nv12(whole, kFrame, Yuv::Bt601), "got 126x224, in nv12 (bt601)");
    refused(nv12(whole, kFrame, Yuv::None), "its yuv is not set");
    refused({whole.data(), kFrame, ChannelOrder::Yuyv, 0, Memory::Host, Yuv::Bt709}, "in yuyv (bt709)");
    apart.chroma_stride = 112;
    refused(apart, "stride is 112 bytes, but a row takes 224");
}

TEST_CASE_FIXTURE(Loaded, "a predictor can be moved") {
    Predictor moved = std::move(predictor);
    CHECK(moved.validate().passed());
    CHECK_THROWS_WITH_AS(predictor.info(), Contains("moved from"), Error);
}

TEST_CASE("the check at load refuses a graph that disagrees with its reference") {
    const Bundle wrong(std::getenv("WRONG_BUNDLE"));
    Options options;
    options.self_check = SelfCheck::Always;
    CHECK_NOTHROW(Predictor(bundle(), options));
    CHECK_THROWS_WITH_AS(Predictor(wrong, options), Contains("disagrees with the reference"), CheckFailed);
}
