// What the C header adds to the C++ one, on predictor_test.cpp's bundles. feed.cpp checks its results.
#include <phasebake/phasebake.h>

#include <cmath>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "harness.hpp"

using doctest::Contains;

namespace {

struct Opened {
    explicit Opened(const char* variable = "BUNDLE") {
        REQUIRE(phasebake_bundle_open(std::getenv(variable), &bundle, &error) == PHASEBAKE_OK);
    }
    ~Opened() {
        phasebake_predictor_close(predictor);
        phasebake_bundle_close(bundle);
    }

    phasebake_status open(const phasebake_options* given) {
        phasebake_predictor_close(predictor);
        return phasebake_predictor_open(bundle, given, &predictor, &error);
    }
    phasebake_status run() { return phasebake_run(predictor, &image, 1, &outputs, &error); }
    bool says(const char* cause) const { return std::string(error.message).find(cause) != std::string::npos; }

    phasebake_bundle* bundle = nullptr;
    phasebake_predictor* predictor = nullptr;
    phasebake_options options = phasebake_default_options();
    phasebake_error error{};
    std::vector<std::uint8_t> pixels = std::vector<std::uint8_t>(3 * 10 * 20), labels = pixels;
    phasebake_image image{{{pixels.data(), 0, 0}, {}}, {10, 20}, PHASEBAKE_RGB, 0, 0};
    phasebake_outputs outputs{{labels.data(), 10 * 20, PHASEBAKE_HOST}, {}, {}};
};

}  // namespace

TEST_CASE_FIXTURE(Opened, "C: handles describe themselves, and a predictor outlives its bundle") {
    const auto& info = *phasebake_bundle_get_info(bundle);
    CHECK(std::string(info.task) == "segmentation");
    CHECK(std::vector(info.ks, info.ks + info.k_count) == std::vector{1, 4});
    CHECK((info.size_count == 1 && info.sizes[0].height == 28 && info.sizes[0].width == 42));
    CHECK(phasebake_bundle_verify(bundle, &error) == PHASEBAKE_OK);
    options.k = 1;
    options.backend = "ort-cpu";
    REQUIRE(open(&options) == PHASEBAKE_OK);
    phasebake_bundle_close(std::exchange(bundle, nullptr));
    const auto& graph = *phasebake_predictor_get_info(predictor);
    CHECK((graph.k == 1 && graph.batch == 2 && graph.input_size.width == 42 && graph.form == PHASEBAKE_RGB));
    CHECK(graph.description == Contains("ort-cpu"));
    CHECK(run() == PHASEBAKE_OK);
    CHECK(allocations_during([&] { run(); }) == 0);
}

TEST_CASE_FIXTURE(Opened, "C: each kind of failure has its status and its message") {
    phasebake_bundle* missing = bundle;
    CHECK(phasebake_bundle_open("nowhere", &missing, &error) == PHASEBAKE_BUNDLE_ERROR);
    CHECK((!missing && says("nowhere")));
    options.backend = "tensorrt";
    CHECK((open(&options) == PHASEBAKE_BACKEND_UNAVAILABLE && !predictor && says("no tensorrt backend")));
    options.backend = "cuda";
    CHECK((open(&options) == PHASEBAKE_INPUT_ERROR && says("ort-cuda")));
    CHECK((run() == PHASEBAKE_INPUT_ERROR && says("predictor argument is NULL")));
    CHECK((open(nullptr) == PHASEBAKE_OK && !error.message[0]));
    CHECK(phasebake_run(predictor, nullptr, 1, &outputs, nullptr) == PHASEBAKE_INPUT_ERROR);
    CHECK(phasebake_run(predictor, &image, 1, nullptr, nullptr) == PHASEBAKE_INPUT_ERROR);
    CHECK(phasebake_run(predictor, &image, 3, &outputs, nullptr) == PHASEBAKE_INPUT_ERROR);
    CHECK(phasebake_enqueue(predictor, &image, 1, &outputs, nullptr, &error) == PHASEBAKE_INPUT_ERROR);
    CHECK(says("--frame 10x20 --input rgb"));
    image.form = 99;
    CHECK((run() == PHASEBAKE_INPUT_ERROR && says("no form 99")));
}

TEST_CASE("C: a message that is too long is cut between characters") {
    for (std::string name : {"", "a"}) {
        for (int folder = 0; folder < 20; ++folder)
            name += "/éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééa";
        phasebake_bundle* bundle = nullptr;
        phasebake_error error;
        REQUIRE(phasebake_bundle_open(name.c_str(), &bundle, &error) == PHASEBAKE_BUNDLE_ERROR);
        const std::string message = error.message;
        CHECK(message.size() >= sizeof error.message - 2);
        CHECK(message.back() != "é"[0]);
    }
}

TEST_CASE("C: a failed check still gives its figures") {
    Opened wrong("WRONG_BUNDLE");
    REQUIRE(wrong.open(nullptr) == PHASEBAKE_OK);
    phasebake_agreement agreement{};
    CHECK(phasebake_validate(wrong.predictor, 0, &agreement, &wrong.error) == PHASEBAKE_CHECK_FAILED);
    CHECK(wrong.says("disagrees with the reference"));
    CHECK(agreement.relative_l2 == doctest::Approx(0.01 / 1.01).epsilon(1e-3).scale(0));
    Opened right;
    REQUIRE(right.open(nullptr) == PHASEBAKE_OK);
    CHECK(phasebake_validate(right.predictor, 0.5, &agreement, nullptr) == PHASEBAKE_OK);
    CHECK(agreement.gate == 0.5);
}

TEST_CASE_FIXTURE(Opened, "C: a later version's options are taken, unless one that is new is set") {
    struct {
        phasebake_options known;
        std::int64_t newer;
    } later{options, 0};
    later.known.struct_size = sizeof later;
    CHECK(open(&later.known) == PHASEBAKE_OK);
    later.newer = 1;
    CHECK((open(&later.known) == PHASEBAKE_INPUT_ERROR && says("newer than this library")));
    options.struct_size = 0;
    CHECK((open(&options) == PHASEBAKE_INPUT_ERROR && says("struct_size")));
}

TEST_CASE("C: the callback gets what would have gone to stderr") {
    std::vector<std::pair<int, std::string>> said;
    const auto keep = [](phasebake_log_level level, const char* message, void* list) {
        static_cast<decltype(said)*>(list)->emplace_back(level, message);
    };
    phasebake_set_log_callback(keep, &said);
    Opened framed("FRAME_BUNDLE");
    REQUIRE(framed.open(nullptr) == PHASEBAKE_OK);
    for (int frame = 0; frame < 2; ++frame) CHECK(framed.run() == PHASEBAKE_OK);
    phasebake_set_log_callback(nullptr, nullptr);
    REQUIRE(framed.open(nullptr) == PHASEBAKE_OK);
    REQUIRE(said.size() == 2);
    CHECK((said[0].first == PHASEBAKE_LOG_INFO && said[0].second.find("Loaded") == 0));
    CHECK((said[1].first == PHASEBAKE_LOG_WARNING && said[1].second.find("This bundle is for 126x224") == 0));
}
