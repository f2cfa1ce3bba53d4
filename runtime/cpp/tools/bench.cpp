// Time frames as a caller sees them: run() returns only once the results are in host memory.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "../src/pixels.hpp"
#include "commands.hpp"

namespace phasebake::run {

int bench(const Arguments& arguments) {
    Predictor predictor(Bundle(arguments.bundle), arguments.options);
    const auto& graph = predictor.info();
    if (arguments.dense && !graph.dense) throw InputError("This bundle has no dense output.");
    auto labels = room_for(graph.labels, true, graph.batch);
    auto dense = room_for(graph.dense, arguments.dense || labels.empty(), graph.batch);
    auto variance = room_for(graph.variance, labels.empty() && dense.empty(), graph.batch);
    std::vector<std::string> copied;
    if (!labels.empty()) copied.emplace_back("labels");
    if (!dense.empty()) copied.emplace_back("dense");
    if (!variance.empty()) copied.emplace_back("variance");

    // Noise, not zeros: a GPU draws less power on zeros, and clocks higher.
    std::vector<std::uint8_t> pixels(detail::input_bytes(graph));
    std::generate(pixels.begin(), pixels.end(), std::mt19937(0));
    const std::vector<Image> images(std::size_t(graph.batch), detail::input_at(pixels.data(), graph));

    std::vector<double> times;
    for (int run = -arguments.warmup; run < arguments.runs; ++run) {
        const auto started = std::chrono::steady_clock::now();
        predictor.run(images.data(), graph.batch, {labels, dense, variance});
        const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - started;
        if (run >= 0) times.push_back(took.count());
    }
    std::sort(times.begin(), times.end());
    const double median = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
    const double p95 = times[std::size_t(std::ceil(0.95 * double(times.size()))) - 1];
    const double rate = 1000 * graph.batch / median;

    const auto input = detail::text(graph.input_size, " ", detail::form_text(graph.order, graph.yuv));
    if (arguments.json) {
        const nlohmann::ordered_json report{{"description", predictor.description()},
                                            {"k", graph.k},
                                            {"size", detail::text(graph.size)},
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
                  << " in, " << detail::join(copied) << " out, " << arguments.runs << " runs: " << std::fixed
                  << std::setprecision(2) << "median " << median << " ms, p95 " << p95 << " ms, " << rate
                  << " images/s\n";
    }
    return 0;
}

}  // namespace phasebake::run
