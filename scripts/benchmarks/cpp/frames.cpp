// Usage: frames BUNDLE FRAMES bgr|nv12 ROUNDS. FRAMES holds raw 1080x1920 frames.
// Prints the median ms of the library's way in and out, then of OpenCV's with its area and its linear resize.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <opencv2/imgproc.hpp>

#include "framing/framer.hpp"

using namespace phasebake;
using namespace phasebake::detail;

namespace {

constexpr Size kFrame{1080, 1920};

double now_ms() {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

/// Notes when the graph starts and ends.
struct Watched final : Session {
    std::string where() const override { return inner->where(); }
    int images_at_once() const override { return inner->images_at_once(); }
    void* room_for(std::size_t output) override { return inner->room_for(output); }
    void run(const Request& request) override {
        started = now_ms();
        inner->run(request);
        ended = now_ms();
    }

    std::unique_ptr<Session> inner;
    double started = 0, ended = 0;
};

/// With every buffer kept between frames, and BGR converted only once it is small.
struct OpenCvWay {
    double run_ms(const cv::Mat& frame, int filter, const MapInfo& held, char* maps, const MapInfo& map,
                  char* results) {
        const double started = now_ms();
        if (frame.channels() == 1) cv::cvtColor(frame, large, cv::COLOR_YUV2RGB_NV12);
        cv::resize(frame.channels() == 1 ? large : frame, small, graph_size, 0, 0, filter);
        if (frame.channels() == 3) cv::cvtColor(small, rgb, cv::COLOR_BGR2RGB);
        const bool labels = map.type == DataType::Uint8;
        for (int channel = 0; channel < map.channels; ++channel) {
            const auto plane = [&](const MapInfo& info, char* values) {
                return cv::Mat(info.size.height, info.size.width, labels ? CV_8U : CV_32F,
                               values + info.bytes() / info.channels * channel);
            };
            auto result = plane(map, results);
            cv::resize(plane(held, maps), result, result.size(), 0, 0,
                       labels ? cv::INTER_NEAREST : cv::INTER_LINEAR);
        }
        return now_ms() - started;
    }

    cv::Size graph_size;
    cv::Mat large, small, rgb;
};

}  // namespace

int main(int, char** argv) {
    cv::setNumThreads(1);
    Options options;
    options.threads = 1;
    const auto manifest = read_manifest(argv[1]);
    const auto& graph = manifest.find_graph(options, Backend::OrtCpu);
    Watched session;
    session.inner = open_ort_cpu(manifest, graph, options);
    Framer framer(graph, false);
    OpenCvWay opencv{{graph.size.width, graph.size.height}, {}, {}, {}};

    const auto index = graph.outputs.size() - 1;  // the labels, if there are any
    const auto& output = graph.outputs[index];
    auto map = output.map;
    map.size = framer.framing(kFrame).grid();
    std::vector<char> results(map.bytes());
    Outputs outputs;
    outputs.*output.destination = results;

    auto frames = read_file(argv[2]);
    const bool nv12 = std::string(argv[3]) == "nv12";
    const std::size_t length = std::size_t(kFrame.height) * kFrame.width * 3 / (nv12 ? 2 : 1);
    std::size_t turn = 0;
    // Each way gets the next frame, so that none finds it in the CPU's cache.
    const auto next_frame = [&] {
        char* pixels = &frames[turn++ * length % frames.size()];
        return cv::Mat(nv12 ? kFrame.height * 3 / 2 : kFrame.height, kFrame.width, nv12 ? CV_8U : CV_8UC3,
                       pixels);
    };
    std::vector<double> times[4];
    for (int round = 0; round < std::stoi(argv[4]); ++round) {
        const Image image{next_frame().data,
                          kFrame,
                          nv12 ? ChannelOrder::Nv12 : ChannelOrder::Bgr,
                          0,
                          Memory::Host,
                          nv12 ? Yuv::Bt709 : Yuv::None};
        const double started = now_ms();
        framer.run(session, {&image, 1, outputs});
        times[1].push_back(now_ms() - session.ended);
        times[0].push_back(session.started - started);
        auto* maps = static_cast<char*>(session.room_for(index));
        times[2].push_back(
            opencv.run_ms(next_frame(), cv::INTER_AREA, output.map, maps, map, results.data()));
        times[3].push_back(
            opencv.run_ms(next_frame(), cv::INTER_LINEAR, output.map, maps, map, results.data()));
    }
    for (auto& column : times) {
        std::sort(column.begin(), column.end());
        std::cout << column[column.size() / 2] << ' ';
    }
}
