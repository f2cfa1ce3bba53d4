// Image files in; NAME.png (labels), NAME.npy (dense map) and NAME.variance.npy out.
#include <fstream>
#include <iostream>
#include <map>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>
#include <set>
#include <utility>

#include "../src/atomic_write.hpp"
#include "../src/request.hpp"
#include "commands.hpp"

namespace phasebake::run {
namespace {

namespace fs = std::filesystem;
using detail::bytes_of;
using detail::text;
using detail::write_atomic;

constexpr const char *kLabels = ".png", *kDense = ".npy", *kVariance = ".variance.npy";
// A text chunk with its length and checksum, which follows the header. The user's own masks lack it.
constexpr std::size_t kPngHeader = 33;
constexpr std::string_view kPngMark("\0\0\0\x12tEXtSoftware\0phasebake\x46\xc6\x92\xfa", 30);

fs::path result_path(const fs::path& out, const fs::path& image, const char* suffix) {
    return fs::absolute(out) / (image.stem() += suffix);
}

std::vector<const char*> suffixes_of(const Maps& maps) {
    std::vector<const char*> suffixes;
    if (maps.labels) suffixes.push_back(kLabels);
    if (maps.dense) suffixes.push_back(kDense);
    if (maps.variance) suffixes.push_back(kVariance);
    return suffixes;
}

/// Whether this tool could have written a file. NumPy ends its own header with a comma.
bool is_own_kind(const fs::path& path) {
    std::string start(128, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::streamsize(start.size()));
    if (path.extension() == ".png") return start.compare(kPngHeader, kPngMark.size(), kPngMark) == 0;
    return start.compare(1, 5, "NUMPY") == 0 && start.find(")}") != std::string::npos;
}

/// Before any work: no result may replace an input, another image's result, or a file of another kind.
void check_paths(const Arguments& arguments, const std::vector<const char*>& suffixes) {
    std::set<fs::path> inputs;
    for (const auto& image : arguments.images) {
        if (!fs::is_regular_file(image))
            throw InputError(text("Cannot read the image ", image, ": there is no such file."));
        inputs.insert(fs::canonical(image));
    }
    std::map<fs::path, fs::path> source_of;
    for (const auto& image : arguments.images) {
        for (const char* suffix : suffixes) {
            const auto result = fs::weakly_canonical(result_path(arguments.out, image, suffix));
            if (inputs.count(result))
                throw InputError(text("A result would replace the input ", result, ". Give another --out."));
            if (fs::exists(result) && !is_own_kind(result)) {
                throw InputError(text("A result would replace ", result,
                                      ", which this tool did not write. Give another --out."));
            }
            if (const auto [earlier, fresh] = source_of.emplace(result, image); !fresh) {
                throw InputError(
                    text(earlier->second, " and ", image, " would both write ", result, ". Rename one."));
            }
        }
    }
}

/// Cameras keep 10, 12 or 14 bits in 16-bit files, which do not say so.
cv::Mat to_8_bits(const cv::Mat& image, std::optional<int> bits, const fs::path& path) {
    if (image.depth() != CV_16U)
        throw InputError(text("Cannot read the image ", path, ": its pixels are not unsigned 8 or 16 bits."));
    const int peak = int(cv::norm(image, cv::NORM_INF));
    if (!bits && peak <= 4095) {
        throw InputError(text("Cannot read the image ", path, ": it has 16 bits and no value over 4095. ",
                              "Give --bit-depth: 12 for such a camera, or 16 if the picture is that dark."));
    }
    if (bits && peak >> *bits) {
        throw InputError(text("Cannot read the image ", path, " as ", *bits, " bits: it has the value ", peak,
                              ". Give its own --bit-depth."));
    }
    const double step = 1 << (bits.value_or(16) - 8);
    cv::Mat bytes;
    image.convertTo(bytes, CV_8U, 1 / step, (1 - step) / (2 * step));  // the offset makes it round down
    return bytes;
}

/// BGR, upright by its EXIF orientation.
cv::Mat read_image(const fs::path& path, std::optional<int> bit_depth) {
    const cv::Mat image = cv::imread(path.string(), cv::IMREAD_COLOR | cv::IMREAD_ANYDEPTH);
    if (image.empty())
        throw InputError(text("Cannot read the image ", path, ": it is damaged, or not an image."));
    return image.depth() == CV_8U ? image : to_8_bits(image, bit_depth, path);
}

void write_labels(const fs::path& path, const MapInfo& map, void* values) {
    cv::Mat labels(map.size.height, map.size.width, map.type == DataType::Uint8 ? CV_8U : CV_32S, values);
    if (labels.depth() == CV_32S) {
        if (!cv::checkRange(labels, true, nullptr, 0, 65536))
            throw Error("A PNG cannot hold labels past 65535.");
        labels.convertTo(labels, CV_16U);
    }
    std::vector<std::uint8_t> png;
    if (!cv::imencode(kLabels, labels, png)) throw Error(text("OpenCV could not encode ", path, "."));
    const std::string_view bytes(reinterpret_cast<const char*>(png.data()), png.size());
    write_atomic(path, {bytes.substr(0, kPngHeader), kPngMark, bytes.substr(kPngHeader)});
}

/// NumPy's format 1.0: a magic string, the header's length, and a header padded to 64 bytes.
void write_npy(const fs::path& path, const std::string& shape, std::string_view floats) {
    constexpr std::size_t kPreamble = 10;
    auto header = text("{'descr': '<f4', 'fortran_order': False, 'shape': (", shape, ")}");
    header.append(63 - (kPreamble + header.size()) % 64, ' ') += '\n';
    const char preamble[kPreamble] = {
        '\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, char(header.size() & 255), char(header.size() >> 8)};
    write_atomic(path, {{preamble, kPreamble}, header, floats});
}

struct Photo {
    fs::path path;
    cv::Mat pixels;
    Maps maps;  ///< Those that are written.
};

Maps written(Maps maps, bool npy) {
    if (maps.labels && !npy) maps.dense = maps.variance = std::nullopt;
    return maps;
}

std::size_t total_bytes(const std::vector<Photo>& photos, std::optional<MapInfo> Maps::*output) {
    std::size_t bytes = 0;
    for (const auto& photo : photos) bytes += bytes_of(photo.maps.*output);
    return bytes;
}

void run_batch(Predictor& predictor, const std::vector<Photo>& photos, const fs::path& out) {
    std::vector<Image> images;
    for (const auto& [path, pixels, maps] : photos) {
        images.push_back({pixels.data, {pixels.rows, pixels.cols}, ChannelOrder::Bgr, pixels.step});
    }
    std::vector<char> labels(total_bytes(photos, &Maps::labels)), dense(total_bytes(photos, &Maps::dense)),
        variance(total_bytes(photos, &Maps::variance));
    Outputs outputs{labels, dense, variance};
    predictor.run(images.data(), int(images.size()), outputs);

    for (const auto& photo : photos) {
        const auto& maps = photo.maps;
        const auto write_map = [&](const char* suffix, const std::string& channels, const MapInfo& map,
                                   const Buffer& values) {
            write_npy(result_path(out, photo.path, suffix),
                      text(channels, map.size.height, ", ", map.size.width),
                      {static_cast<const char*>(values.data), map.bytes()});
        };
        if (maps.labels)
            write_labels(result_path(out, photo.path, kLabels), *maps.labels, outputs.labels.data);
        if (maps.dense) write_map(kDense, text(maps.dense->channels, ", "), *maps.dense, outputs.dense);
        if (maps.variance) write_map(kVariance, "", *maps.variance, outputs.variance);
        for (const char* suffix : suffixes_of(maps))
            std::cout << result_path(out, photo.path, suffix).string() << '\n';
        outputs = detail::after(outputs, maps);
    }
}

}  // namespace

int predict(const Arguments& arguments) {
    cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
    set_log_callback([](LogLevel, const char* message) { std::cerr << message << '\n'; });
    const Bundle bundle(arguments.bundle);
    const auto bit_depth = arguments.bit_depth ? arguments.bit_depth : bundle.bit_depth();
    Predictor predictor(bundle, arguments.options);
    const auto& graph = predictor.info();
    if (arguments.npy && !graph.dense && !graph.variance) {
        throw InputError("--npy needs a dense map, and this bundle was exported with labels alone.");
    }
    check_paths(arguments, suffixes_of(written(predictor.maps_for(graph.input_size), arguments.npy)));

    int status = 0;
    std::vector<Photo> waiting;
    for (const auto& path : arguments.images) {
        try {
            const auto pixels = read_image(path, bit_depth);
            const auto maps = written(predictor.maps_for({pixels.rows, pixels.cols}), arguments.npy);
            check_dense_size(maps, path.string());
            waiting.push_back({path, pixels, maps});
        } catch (const InputError& error) {  // the other photos still get their results
            std::cerr << "phasebake-run: " << error.what() << '\n';
            status = 2;
        }
        if (int(waiting.size()) == graph.batch || total_bytes(waiting, &Maps::dense) > kMostDenseBytes) {
            run_batch(predictor, std::exchange(waiting, {}), arguments.out);
        }
    }
    if (!waiting.empty()) run_batch(predictor, waiting, arguments.out);
    return status;
}

}  // namespace phasebake::run
