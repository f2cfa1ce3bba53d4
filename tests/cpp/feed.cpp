// Usage: feed BUNDLE PIXELS rgb|bgr|own ROW_STRIDE OUT. Runs raw pixels, and writes OUT.labels and OUT.dense.
#include <fstream>
#include <iterator>
#include <phasebake/phasebake.hpp>

using namespace phasebake;

int main(int, char** argv) {
    Predictor predictor{Bundle(argv[1])};
    const auto& graph = predictor.info();
    std::ifstream file(argv[2], std::ios::binary);
    std::vector<std::uint8_t> pixels(std::istreambuf_iterator<char>(file), {});
    pixels.shrink_to_fit();  // so that the sanitizer sees a read past the last row
    std::vector<char> labels(graph.labels->bytes()), dense(graph.dense->bytes());
    const auto order = std::string(argv[3]) == "bgr" ? ChannelOrder::Bgr : graph.order;
    const Image image{pixels.data(), graph.input_size, order, std::stoul(argv[4]), Memory::Host, graph.yuv};
    predictor.run(image, {labels, dense, {}});
    const std::string out = argv[5];
    std::ofstream(out + ".labels", std::ios::binary).write(labels.data(), std::streamsize(labels.size()));
    std::ofstream(out + ".dense", std::ios::binary).write(dense.data(), std::streamsize(dense.size()));
}
