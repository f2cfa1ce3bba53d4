// Usage: feed BUNDLE. Answers each call on stdin through the C++ header, and then through the C one.
// tests/cpp/feeding.py is the other end.
#include <phasebake/phasebake.h>

#include <iomanip>
#include <iostream>
#include <phasebake/phasebake.hpp>

using namespace phasebake;

namespace {

/// Each is exactly as long as it was sent, so that the sanitizer sees any step past it.
using Bytes = std::vector<std::uint8_t>;

struct Frame {
    int height = 0, width = 0, form = 0, yuv = 0;
    std::size_t strides[2]{};
    Bytes planes[2];
};

struct Call {
    bool native = false;
    std::array<Bytes, 3> outputs;
    std::vector<Frame> frames;
};

template <class T>
T next() {
    T value{};
    std::cin >> value;
    return value;
}

Call read_call() {
    Call call{next<bool>(), {}, {}};
    for (auto& output : call.outputs) output = Bytes(next<std::size_t>(), 0xee);
    call.frames.resize(next<std::size_t>());
    for (auto& frame : call.frames) {
        std::cin >> frame.height >> frame.width >> frame.form >> frame.yuv;
        for (int plane = 0; plane < 2; ++plane) {
            frame.strides[plane] = next<std::size_t>();
            auto& bytes = frame.planes[plane] = Bytes(next<std::size_t>());
            std::cin.ignore().read(reinterpret_cast<char*>(bytes.data()), std::streamsize(bytes.size()));
        }
    }
    return call;
}

void write_outputs(const Call& call) {
    std::cout << '\n';
    for (const auto& bytes : call.outputs) {
        std::cout.write(reinterpret_cast<const char*>(bytes.data()), std::streamsize(bytes.size()));
    }
}

void in_cpp(Predictor& predictor, Call call) try {
    std::vector<Image> images;
    for (const auto& [height, width, form, yuv, strides, planes] : call.frames) {
        images.push_back({planes[0].data(),
                          {height, width},
                          ChannelOrder(form),
                          strides[0],
                          Memory::Host,
                          Yuv(yuv),
                          planes[1].data(),
                          strides[1],
                          planes[0].size(),
                          planes[1].size()});
    }
    predictor.run(images.data(), int(images.size()), {call.outputs[0], call.outputs[1], call.outputs[2]});
    for (const auto& image : images) {
        const auto maps = predictor.maps_for(image.size);
        const auto size = (maps.labels ? maps.labels : maps.dense)->size;
        std::cout << size.height << ' ' << size.width << ' ' << maps.cell_height << ' ' << maps.cell_width
                  << ' ';
    }
    write_outputs(call);
} catch (const InputError& error) {
    std::cout << "refused: " << error.what() << '\n';
}

void in_c(phasebake_predictor* predictor, Call call) {
    std::vector<phasebake_image> images;
    for (const auto& [height, width, form, yuv, strides, planes] : call.frames) {
        auto& image = images.emplace_back(phasebake_image{{}, {height, width}, form, yuv, PHASEBAKE_HOST});
        for (int own : {0, 1}) image.planes[own] = {planes[own].data(), strides[own], planes[own].size()};
    }
    const auto room = [&](int own) {
        return phasebake_buffer{call.outputs[own].data(), call.outputs[own].size(), PHASEBAKE_HOST};
    };
    const phasebake_outputs outputs{room(0), room(1), room(2)};
    phasebake_error error;
    if (const auto status = phasebake_run(predictor, images.data(), int(images.size()), &outputs, &error)) {
        std::cout << (status == PHASEBAKE_INPUT_ERROR ? "refused: " : "failed: ") << error.message << '\n';
        return;
    }
    for (const auto& image : images) {
        phasebake_maps maps{};
        phasebake_maps_for(predictor, image.size, &maps, nullptr);
        const auto size = (maps.labels.bytes ? maps.labels : maps.dense).size;
        std::cout << size.height << ' ' << size.width << ' ' << maps.cell_height << ' ' << maps.cell_width
                  << ' ';
    }
    write_outputs(call);
}

}  // namespace

int main(int, char** argv) {
    phasebake_bundle* bundle = nullptr;
    phasebake_bundle_open(argv[1], &bundle, nullptr);
    std::optional<Predictor> cpp[2];
    phasebake_predictor* c[2]{};
    std::cout << std::setprecision(17);
    for (Call call = read_call(); std::cin; call = read_call()) {
        if (!cpp[call.native]) {
            Options options;
            auto c_options = phasebake_default_options();
            options.native_grid = c_options.native_grid = call.native;
            options.threads = c_options.threads = 1;
            cpp[call.native].emplace(Bundle(argv[1]), options);
            phasebake_predictor_open(bundle, &c_options, &c[call.native], nullptr);
        }
        in_cpp(*cpp[call.native], call);
        in_c(c[call.native], call);
        std::cout.flush();
    }
    for (auto* predictor : c) phasebake_predictor_close(predictor);
    phasebake_bundle_close(bundle);
}
