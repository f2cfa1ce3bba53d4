// Usage: segment BUNDLE PHOTO LABELS.png
#include <iostream>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <phasebake/phasebake.hpp>

int main(int argc, char** argv) try {
    if (argc != 4) throw std::runtime_error("Usage: segment BUNDLE PHOTO LABELS.png");

    // Once: load the graph, and make room for its labels.
    phasebake::Options options;
    options.build_engine = true;  // with TensorRT, the first start builds the engine
    phasebake::Predictor predictor(phasebake::Bundle(argv[1]), options);
    const auto [size, map] = std::pair(predictor.info().input_size, predictor.info().labels);
    if (!map) throw std::runtime_error("This bundle gives no labels.");
    cv::Mat labels(map->size.height, map->size.width,
                   map->type == phasebake::DataType::Uint8 ? CV_8U : CV_32S);
    phasebake::Outputs outputs;
    outputs.labels = {labels.data, map->bytes()};

    // For each frame: OpenCV's BGR pixels go in as they are.
    cv::Mat frame = cv::imread(argv[2]);
    if (frame.empty()) throw std::runtime_error("Cannot read the photo.");
    cv::resize(frame, frame, {size.width, size.height}, 0, 0, cv::INTER_AREA);
    predictor.run({frame.data, size, phasebake::ChannelOrder::Bgr, frame.step}, outputs);

    labels.convertTo(labels, CV_16U);
    return cv::imwrite(argv[3], labels) ? 0 : 1;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
