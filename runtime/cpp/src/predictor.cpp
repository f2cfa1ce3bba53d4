// The library's front door: check each call's arguments, and send each image to the size that suits it.
#include <algorithm>
#include <cmath>
#include <list>
#include <mutex>

#include "stage.hpp"

namespace phasebake {

using namespace detail;

namespace {

bool is_on_host(const Request& request) {
    const auto& [images, count, outputs] = request;
    const auto on_host = [](const Buffer& buffer) { return !buffer.data || buffer.memory == Memory::Host; };
    return on_host(outputs.labels) && on_host(outputs.dense) && on_host(outputs.variance) &&
           std::all_of(images, images + count,
                       [](const Image& image) { return image.memory == Memory::Host; });
}

}  // namespace

struct Predictor::State {
    Stage& stage_for(Size image) {
        return nearest(image, stages, [](const Stage& stage) { return stage.graph().input_size; });
    }

    void check(const Request& request, bool host_may_work) {
        const auto& graph = stages.front().graph();
        std::array<std::size_t, 3> needed{};
        images.clear();
        for (int index = 0; index < request.count; ++index) {
            const auto& image = images.emplace_back(checked(request.images[index], graph));
            const auto& stage = stage_for(image.size);
            if (!host_may_work) check_own_input(image, stage.graph());
            const auto maps = stage.maps_for(image.size);
            needed[0] += bytes_of(maps.labels);
            needed[1] += bytes_of(maps.dense);
            needed[2] += bytes_of(maps.variance);
        }
        check_buffers(request.outputs, graph, needed);
    }

    void submit(const Request& request, std::optional<CudaStream> stream) {
        const std::lock_guard lock(turn);
        if (const int batch = stages.front().graph().batch;
            !request.images || request.count < 1 || request.count > batch) {
            throw InputError(text("Give 1 to ", batch, " images, the bundle's batch; got ",
                                  request.images ? request.count : 0, "."));
        }
        const bool host_may_work = !stream && is_on_host(request);
        check(request, host_may_work);
        Outputs outputs = request.outputs;
        // Neighbours that go to one size run together.
        for (auto first = images.begin(); first != images.end();) {
            auto& stage = stage_for(first->size);
            const auto end = std::find_if(first, images.end(),
                                          [&](auto& image) { return &stage_for(image.size) != &stage; });
            const Request part{&*first, int(end - first), outputs};
            if (host_may_work &&
                std::any_of(first, end, [&](auto& image) { return needs_fitting(image, stage.graph()); })) {
                stage.run_framed(part);
            } else {
                stream ? stage.session().enqueue(part, *stream) : stage.session().run(part);
            }
            for (; first != end; ++first) outputs = after(outputs, stage.maps_for(first->size));
        }
    }

    std::shared_ptr<const Manifest> manifest;
    std::list<Stage> stages;
    std::vector<Image> images;  ///< This call's, checked.
    std::mutex turn;
};

Predictor::Predictor(const Bundle& bundle, const Options& options) : state_(std::make_unique<State>()) {
    if (options.threads < 0 || options.device < 0) throw InputError("Threads and device cannot be negative.");
    const auto& manifest = *(state_->manifest = bundle.manifest_);
    auto one_size = options;
    for (const auto size : options.size ? std::vector{*options.size} : manifest.sizes()) {
        one_size.size = size;
        state_->stages.emplace_back(manifest, one_size);
    }
    state_->stages.front().session();
    state_->images.reserve(info().batch);
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

Predictor::State& Predictor::state() const {
    if (!state_) throw Error("This predictor was moved from.");
    return *state_;
}

const GraphInfo& Predictor::info() const {
    return state().stages.front().graph();
}

const std::string& Predictor::description() const {
    return state().stages.front().description();
}

Maps Predictor::maps_for(Size image) const {
    check_size(image);
    return state().stage_for(image).maps_for(image);
}

void Predictor::run(const Image* images, int count, const Outputs& outputs) {
    state().submit({images, count, outputs}, std::nullopt);
}

void Predictor::enqueue(const Image* images, int count, const Outputs& outputs, CudaStream stream) {
    state().submit({images, count, outputs}, stream);
}

Agreement Predictor::validate(std::optional<double> tolerance) {
    if (tolerance && !(*tolerance > 0 && std::isfinite(*tolerance))) {
        throw InputError(text("The tolerance must be a positive number, not ", *tolerance, "."));
    }
    const std::lock_guard turn(state().turn);
    return state_->stages.front().validate(tolerance);
}

}  // namespace phasebake
