// The public interface on ONNX Runtime. BUNDLE names a segmentation bundle: K = 1 and 4, 28x42, batch 2.
// FRAME_BUNDLE names one for NV12 (bt709) frames of 126x224.
#include <algorithm>
#include <cmath>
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

TEST_CASE_FIXTURE(Loaded, "nor does a frame of another size or form, once one like it has been met") {
    const auto pixels = noise(3, 4 * 90 * 160);
    const std::vector<std::uint8_t> flat(pixels.size(), 100);
    std::vector<std::uint8_t> wide_labels(90 * 160);
    std::vector<float> dense(3 * wide_labels.size());
    const auto run_all = [&](const std::uint8_t* bytes) {
        for (const Size size : {Size{90, 160}, Size{50, 6}}) {
            predictor.run({bytes, size, ChannelOrder::Bgra}, {wide_labels, {}, {}});
            predictor.run({bytes, size, ChannelOrder::Nv12, 0, Memory::Host, Yuv::Bt709},
                          {wide_labels, dense, {}});
        }
    };
    // The first frames have one class, so whatever the borders between classes need must be there already.
    CHECK(allocations_during([&] { run_all(flat.data()); }) > 0);
    CHECK(allocations_during([&] { run_all(pixels.data()); }) == 0);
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
    refused({first.data(), {0, 28}}, outputs, "got 0x28");
    refused({first.data(), {1 << 30, 1 << 30}}, outputs, "120 megapixels");
    refused({first.data(), {27, 42}, ChannelOrder::Nv12}, outputs, "even height and width");
    refused({first.data(), kSize, ChannelOrder::Yuyv}, outputs, "set the image's yuv");
    refused({first.data(), kSize, ChannelOrder::Rgb, 0, Memory::Host, Yuv::Bt709}, outputs, "not for rgb");
    refused({first.data(), kSize, ChannelOrder::Rgb, std::size_t(-126)}, outputs, "negative");
    const std::vector<float> floats(3, NAN);
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(floats.data());
    refused({bytes, {1, 1}, ChannelOrder::FloatNchw}, outputs, "run from 0 to 255; got nan");
    refused({first.data(), {1, 1}}, {{}, {labels.data() + 1, 12}, {}}, "multiple of 4");
    refused({first.data(), {16, 20}, ChannelOrder::Nv12, 0, Memory::Device, Yuv::Bt601}, outputs,
            "export with: --frame 16x20 --input nv12 --yuv bt601");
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

TEST_CASE("a frame bundle takes its own form with the second plane anywhere") {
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

    predictor.run(nv12(whole, kFrame, Yuv::None), {labels, {}, {}});  // the export named it
    CHECK(labels == expected);

    apart.chroma_stride = 112;
    CHECK_THROWS_WITH_AS(predictor.run(apart, {labels, {}, {}}), Contains("112 bytes, but a row takes 224"),
                         InputError);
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
