// The C interface: handles around the C++ classes, and statuses for their exceptions.
#include <algorithm>
#include <mutex>

#include "../text.hpp"
#include "translate.hpp"

using namespace phasebake;
using namespace phasebake::detail;

struct phasebake_bundle {
    explicit phasebake_bundle(const char* folder) : bundle(folder), ks(bundle.ks()), named(bundle.classes()) {
        for (const auto size : bundle.sizes()) sizes.push_back(to_c(size));
        for (const auto& [name, rgb] : named) classes.push_back({name.c_str(), {rgb[0], rgb[1], rgb[2]}});
        info = {bundle.task().c_str(), ks.data(),      ks.size(),      sizes.data(),
                sizes.size(),          classes.data(), classes.size(), bundle.bit_depth().value_or(0)};
    }

    Bundle bundle;
    std::vector<int> ks;
    std::vector<LabelClass> named;
    std::vector<phasebake_size> sizes;
    std::vector<phasebake_class> classes;
    phasebake_bundle_info info{};
};

struct phasebake_predictor {
    phasebake_predictor(const Bundle& bundle, const Options& options)
        : predictor(bundle, options), images(predictor.info().batch) {
        const auto& graph = predictor.info();
        info = {predictor.description().c_str(),
                graph.precision.c_str(),
                graph.k,
                graph.batch,
                to_c(graph.size),
                to_c(graph.input_size),
                int(graph.order),
                int(graph.yuv),
                graph.variable_batch};
    }

    /// The predictor itself refuses a count that is out of range.
    const Image* translate(const phasebake_image* given, int count) {
        for (int index = 0; given && index < std::min(count, info.batch); ++index)
            images[index] = from_c(given[index]);
        return given ? images.data() : nullptr;
    }

    Predictor predictor;
    std::vector<Image> images;
    std::mutex turn;
    phasebake_predictor_info info{};
};

namespace {

phasebake_status report(phasebake_status status, std::string_view message, phasebake_error* error) {
    if (!error) return status;
    auto length = std::min(message.size(), sizeof error->message - 1);
    // A cut inside a character would leave no valid UTF-8.
    while (length > 0 && length < message.size() && (message[length] & 0xc0) == 0x80) --length;
    error->message[message.copy(error->message, length)] = '\0';
    return status;
}

template <class Work>
phasebake_status guarded(phasebake_error* error, const Work& work) try {
    work();
    return report(PHASEBAKE_OK, "", error);
} catch (const BundleError& cause) {
    return report(PHASEBAKE_BUNDLE_ERROR, cause.what(), error);
} catch (const InputError& cause) {
    return report(PHASEBAKE_INPUT_ERROR, cause.what(), error);
} catch (const BackendUnavailable& cause) {
    return report(PHASEBAKE_BACKEND_UNAVAILABLE, cause.what(), error);
} catch (const CheckFailed& cause) {
    return report(PHASEBAKE_CHECK_FAILED, cause.what(), error);
} catch (const std::bad_alloc&) {
    return report(PHASEBAKE_OUT_OF_MEMORY, "There is too little memory.", error);
} catch (const std::exception& cause) {
    return report(PHASEBAKE_FAILED, cause.what(), error);
} catch (...) {
    return report(PHASEBAKE_FAILED, "A backend failed, and gave no reason.", error);
}

template <class T>
T& given(T* pointer, const char* name) {
    if (!pointer) throw InputError(text("The ", name, " argument is NULL."));
    return *pointer;
}

}  // namespace

const char* phasebake_version() {
    return PHASEBAKE_VERSION;
}

void phasebake_set_log_callback(phasebake_log_callback callback, void* user_data) {
    guarded(nullptr, [=] {
        const auto pass_on = [=](LogLevel level, const char* message) {
            callback(int(level), message, user_data);
        };
        set_log_callback(callback ? LogCallback(pass_on) : nullptr);
    });
}

phasebake_status phasebake_bundle_open(const char* folder, phasebake_bundle** bundle,
                                       phasebake_error* error) {
    return guarded(error, [&] {
        given(bundle, "bundle") = nullptr;
        given(folder, "folder");
        *bundle = new phasebake_bundle(folder);
    });
}

void phasebake_bundle_close(phasebake_bundle* bundle) {
    delete bundle;
}

const phasebake_bundle_info* phasebake_bundle_get_info(const phasebake_bundle* bundle) {
    return bundle ? &bundle->info : nullptr;
}

phasebake_status phasebake_bundle_verify(const phasebake_bundle* bundle, phasebake_error* error) {
    return guarded(error, [&] { given(bundle, "bundle").bundle.verify(); });
}

phasebake_status phasebake_predictor_open(const phasebake_bundle* bundle, const phasebake_options* options,
                                          phasebake_predictor** predictor, phasebake_error* error) {
    return guarded(error, [&] {
        given(predictor, "predictor") = nullptr;
        *predictor = new phasebake_predictor(given(bundle, "bundle").bundle, from_c(options));
    });
}

void phasebake_predictor_close(phasebake_predictor* predictor) {
    delete predictor;
}

const phasebake_predictor_info* phasebake_predictor_get_info(const phasebake_predictor* predictor) {
    return predictor ? &predictor->info : nullptr;
}

phasebake_status phasebake_maps_for(const phasebake_predictor* predictor, phasebake_size image,
                                    phasebake_maps* maps, phasebake_error* error) {
    return guarded(error, [&] {
        given(maps, "maps") = to_c(given(predictor, "predictor").predictor.maps_for(from_c(image)));
    });
}

phasebake_status phasebake_run(phasebake_predictor* predictor, const phasebake_image* images, int32_t count,
                               const phasebake_outputs* outputs, phasebake_error* error) {
    return guarded(error, [&] {
        auto& own = given(predictor, "predictor");
        const std::lock_guard lock(own.turn);
        own.predictor.run(own.translate(images, count), count, from_c(given(outputs, "outputs")));
    });
}

phasebake_status phasebake_enqueue(phasebake_predictor* predictor, const phasebake_image* images,
                                   int32_t count, const phasebake_outputs* outputs, void* stream,
                                   phasebake_error* error) {
    return guarded(error, [&] {
        auto& own = given(predictor, "predictor");
        const std::lock_guard lock(own.turn);
        own.predictor.enqueue(own.translate(images, count), count, from_c(given(outputs, "outputs")),
                              static_cast<CudaStream>(stream));
    });
}

phasebake_status phasebake_validate(phasebake_predictor* predictor, double tolerance,
                                    phasebake_agreement* agreement, phasebake_error* error) {
    return guarded(error, [&] {
        auto& own = given(predictor, "predictor").predictor;
        const auto verdict = own.validate(tolerance != 0 ? std::optional(tolerance) : std::nullopt);
        if (agreement) *agreement = to_c(verdict);
        if (verdict.passed()) return;
        throw CheckFailed(
            text(own.description(), " disagrees with the reference: ", join(verdict.failures, "; "), "."));
    });
}
