// Usage: overlay BUNDLE VIDEO OUT.avi. Tints each frame with its classes' colours.
#include <iostream>
#include <opencv2/videoio.hpp>
#include <phasebake/phasebake.hpp>

int main(int argc, char** argv) try {
    if (argc != 4) throw std::runtime_error("Usage: overlay BUNDLE VIDEO OUT.avi");
    if (std::filesystem::exists(argv[3])) throw std::runtime_error("The output exists already.");

    const phasebake::Bundle bundle(argv[1]);
    const auto classes = bundle.classes();
    phasebake::Options options;
    options.build_engine = true;  // with TensorRT, the first start builds the engine
    phasebake::Predictor predictor(bundle, options);
    if (!predictor.info().labels) throw std::runtime_error("This bundle gives no labels.");

    cv::VideoCapture video(argv[2]);
    cv::Mat_<cv::Vec3b> frame;
    if (!video.read(frame)) throw std::runtime_error("Cannot read the video.");
    const int codec = cv::VideoWriter::fourcc('M', 'J', 'P', 'G');
    cv::VideoWriter writer(argv[3], codec, video.get(cv::CAP_PROP_FPS), frame.size());
    if (!writer.isOpened()) throw std::runtime_error("Cannot write the output.");

    cv::Mat labels;
    do {
        // The frame goes in as it is, and the labels have its size, divided by any output stride.
        const phasebake::Size size{frame.rows, frame.cols};
        const auto map = *predictor.maps_for(size).labels;
        const bool narrow = map.type == phasebake::DataType::Uint8;
        labels.create(map.size.height, map.size.width, narrow ? CV_8U : CV_32S);
        phasebake::Outputs outputs;
        outputs.labels = {labels.data, map.bytes()};
        predictor.run({frame.data, size, phasebake::ChannelOrder::Bgr, frame.step}, outputs);

        frame.forEach([&](cv::Vec3b& pixel, const int* place) {
            const int y = place[0] * labels.rows / frame.rows, x = place[1] * labels.cols / frame.cols;
            const auto rgb = classes[narrow ? labels.at<uchar>(y, x) : labels.at<int>(y, x)].colour;
            pixel = pixel / 2 + cv::Vec3b(rgb[2], rgb[1], rgb[0]) / 2;
        });
        writer.write(frame);
    } while (video.read(frame));
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
