// Usage: released_program BUNDLE
// A program written against the header of 60446af, which names all that it offered. Do not change it.
#include <iostream>
#include <phasebake/phasebake.hpp>
#include <type_traits>

using namespace phasebake;

static_assert(std::is_base_of_v<std::runtime_error, Error> && std::is_base_of_v<Error, InputError> &&
              std::is_base_of_v<InputError, BundleError> && std::is_base_of_v<Error, BackendUnavailable> &&
              std::is_base_of_v<Error, CheckFailed>);
static_assert(int(Backend::TensorRt) == 0 && int(Backend::OrtCpu) == 1 && int(Backend::OrtCuda) == 2);
static_assert(SelfCheck::OnGpu != SelfCheck::Never && ChannelOrder::Bgr != ChannelOrder::Rgb &&
              Memory::Device != Memory::Host && DataType::Int32 != DataType::Float32);

int main(int, char** argv) {
    const Bundle bundle(argv[1]);
    bundle.verify();
    Options options;
    options.k = bundle.ks().back();
    options.size = bundle.sizes().front();
    options.backend = Backend::OrtCpu;
    options.precision = "fp32";
    options.device = 0;
    options.threads = 1;
    options.self_check = SelfCheck::Always;
    options.build_engine = options.allow_host_code = false;
    options.cache_dir = "";
    Predictor loaded(bundle, options);
    Predictor predictor(std::move(loaded));

    const GraphInfo& info = predictor.info();
    const Size size{info.size.height, info.size.width};
    const std::vector<std::uint8_t> pixels(3 * std::size_t(size.height) * size.width);
    const Image image{pixels.data(), size, ChannelOrder::Rgb, 0, Memory::Host};
    const MapInfo map{info.dense->type, info.dense->channels, info.dense->size};
    std::vector<float> dense(map.elements()), variance(info.variance->elements());
    std::vector<std::uint8_t> labels(info.labels->bytes());
    const Outputs outputs{labels, Buffer(dense.data(), map.bytes(), Memory::Host), variance};
    predictor.run(image, outputs);
    predictor.run(&image, info.batch, outputs);
    int refusals = 0;
    for (const bool one : {true, false}) {
        try {
            one ? predictor.enqueue(image, outputs, CudaStream{}) : predictor.enqueue(&image, 1, outputs, nullptr);
        } catch (const InputError&) {
            ++refusals;
        }
    }

    const Agreement verdict = predictor.validate(0.5);
    const bool sound = predictor.validate().passed() && verdict.failures.empty() && verdict.relative_l2 &&
                       verdict.largest_error && verdict.edge_shift && verdict.phase_loss &&
                       verdict.label_agreement && info.labels->type == DataType::Uint8 && map.size == size &&
                       !(image.size != size) && image.pixels && image.order == ChannelOrder::Rgb &&
                       !image.row_stride && image.memory == outputs.labels.memory && outputs.dense.data &&
                       outputs.variance.bytes && !predictor.description().empty();
    std::cout << bundle.task() << ' ' << bundle.class_names().back() << ' ' << info.k << ' ' << info.precision
              << ' ' << verdict.gate << ' ' << refusals << ' ' << sound << '\n';
}
