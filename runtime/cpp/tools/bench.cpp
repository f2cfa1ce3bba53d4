// Time frames as a caller sees them: run() returns only once the results are in host memory.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "../src/framing/geometry.hpp"
#include "../src/framing/scaler.hpp"
#include "../src/reference.hpp"
#include "../src/request.hpp"
#include "commands.hpp"

namespace phasebake::run {
namespace {

using namespace detail;
using Frames = std::vector<std::vector<std::uint8_t>>;

/// The bundle's own input, but for what the arguments say.
GraphInfo camera_for(const Arguments& arguments, const GraphInfo& graph) {
    if (arguments.input == ChannelOrder::FloatNchw) {
        throw InputError("--input names a camera's bytes here, and no camera gives float-nchw.");
    }
    GraphInfo camera;
    camera.input_size = arguments.frame.value_or(graph.input_size);
    camera.order = arguments.input.value_or(graph.order);
    camera.yuv = arguments.yuv == Yuv::None && record_of(camera.order).is_yuv() ? graph.yuv : arguments.yuv;
    check_form(camera.input_size, camera.order, camera.yuv);
    return camera;
}

/// Not zeros: a GPU draws less power on zeros, and clocks higher.
Frames noise(const GraphInfo& camera) {
    Frames frames(1, std::vector<std::uint8_t>(input_bytes(camera)));
    std::generate(frames[0].begin(), frames[0].end(), std::mt19937(0));
    return frames;
}

/// The bundle's photos, stretched to fill a frame. Noise would not do: class borders cost time.
Frames stored_photos(const fs::path& bundle, const GraphInfo& camera) {
    const auto manifest = read_manifest(bundle);
    const auto& graph = manifest.graphs[0];
    const auto photos = read_reference(manifest, graph).images;
    const auto size = camera.input_size;
    std::vector<std::uint8_t> rgb(3 * std::size_t(size.height) * size.width);
    Frames frames;
    for (std::size_t index = 0; index < photos.length(0); ++index) {
        Scaler().fit(input_at(&photos.values[index * input_bytes(graph)], graph), size, size, rgb.data());
        encode(rgb.data(), camera, frames.emplace_back(input_bytes(camera)).data());
    }
    return frames;
}

}  // namespace

int bench(const Arguments& arguments) {
    const Bundle bundle(arguments.bundle);
    auto options = arguments.options;
    if (arguments.frame && !options.size) {
        check_size(*arguments.frame);
        const auto sizes = bundle.sizes();
        options.size = nearest(*arguments.frame, sizes, [](Size size) { return size; });
    }
    Predictor predictor(bundle, options);
    const auto& graph = predictor.info();
    if (arguments.dense && !graph.dense) throw InputError("This bundle has no dense output.");
    const auto camera = camera_for(arguments, graph);
    auto maps = predictor.maps_for(camera.input_size);
    if (maps.labels && !arguments.dense) maps.dense.reset();
    if (maps.labels || maps.dense) maps.variance.reset();
    if (arguments.frame) check_dense_size(maps, "such a frame");
    std::vector<char> labels(bytes_of(maps.labels) * graph.batch), dense(bytes_of(maps.dense) * graph.batch),
        variance(bytes_of(maps.variance) * graph.batch);
    std::vector<std::string> copied;
    if (maps.labels) copied.emplace_back("labels");
    if (maps.dense) copied.emplace_back("dense");
    if (maps.variance) copied.emplace_back("variance");

    const auto frames = arguments.frame ? stored_photos(arguments.bundle, camera) : noise(camera);
    std::vector<Image> images(std::size_t(graph.batch));
    std::vector<double> times;
    std::size_t turn = 0;
    for (int run = -arguments.warmup; run < arguments.runs; ++run) {
        for (auto& image : images) image = input_at(frames[turn++ % frames.size()].data(), camera);
        const auto started = std::chrono::steady_clock::now();
        predictor.run(images.data(), graph.batch, {labels, dense, variance});
        const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - started;
        if (run >= 0) times.push_back(took.count());
    }
    std::sort(times.begin(), times.end());
    const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
    const double p95 = times[std::size_t(std::ceil(0.95 * double(times.size()))) - 1];
    const double rate = 1000 * graph.batch / median;

    const auto input = text(camera.input_size, " ", form_text(camera.order, camera.yuv));
    if (arguments.json) {
        const nlohmann::ordered_json report{{"description", predictor.description()},
                                            {"k", graph.k},
                                            {"size", text(graph.size)},
                                            {"input", input},
                                            {"batch", graph.batch},
                                            {"outputs", copied},
                                            {"runs", arguments.runs},
                                            {"min_ms", times.front()},
                                            {"median_ms", median},
                                            {"p95_ms", p95},
                                            {"images_per_second", rate}};
        std::cout << report.dump(2) << '\n';
    } else {
        std::cout << predictor.description() << "\nHost to host, batch " << graph.batch << ", " << input
                  << " in, " << join(copied) << " out, " << arguments.runs << " runs: " << std::fixed
                  << std::setprecision(2) << "median " << median << " ms, p95 " << p95 << " ms, " << rate
                  << " images/s\n";
    }
    return 0;
}

}  // namespace phasebake::run
