/* Usage: count BUNDLE HEIGHT WIDTH < frames.rgb. Prints how much of each frame each class covers. */
#include <phasebake/phasebake.h>
#include <stdio.h>
#include <stdlib.h>

static phasebake_error error;

static void require(bool holds, const char* message) {
    if (holds) return;
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(phasebake_status status) {
    require(status == PHASEBAKE_OK, error.message);
}

int main(int argc, char** argv) {
    require(argc == 4, "Usage: count BUNDLE HEIGHT WIDTH < frames.rgb");
    phasebake_bundle* bundle;
    check(phasebake_bundle_open(argv[1], &bundle, &error));
    const phasebake_bundle_info* info = phasebake_bundle_get_info(bundle);

    phasebake_options options = phasebake_default_options();
    options.build_engine = true; /* with TensorRT, the first start builds the engine */
    phasebake_predictor* predictor;
    check(phasebake_predictor_open(bundle, &options, &predictor, &error));

    const phasebake_size size = {atoi(argv[2]), atoi(argv[3])};
    phasebake_maps maps;
    check(phasebake_maps_for(predictor, size, &maps, &error));
    require(maps.labels.bytes && maps.labels.type == PHASEBAKE_UINT8,
            "This needs labels of up to 256 classes.");
    const size_t frame_bytes = 3 * (size_t)size.height * size.width;
    uint8_t *pixels = malloc(frame_bytes), *labels = malloc(maps.labels.bytes);
    require(pixels && labels, "There is too little memory.");
    const phasebake_image image = {.planes = {{.data = pixels}}, .size = size, .form = PHASEBAKE_RGB};
    const phasebake_outputs outputs = {.labels = {.data = labels, .bytes = maps.labels.bytes}};

    size_t got;
    for (int frame = 0; (got = fread(pixels, 1, frame_bytes, stdin)) == frame_bytes; ++frame) {
        check(phasebake_run(predictor, &image, 1, &outputs, &error));
        size_t counts[256] = {0};
        for (size_t place = 0; place < maps.labels.bytes; ++place) ++counts[labels[place]];
        for (size_t label = 0; label < info->class_count; ++label) {
            const double share = 100.0 * counts[label] / maps.labels.bytes;
            if (counts[label]) printf("%d\t%s\t%.1f%%\n", frame, info->classes[label].name, share);
        }
    }
    require(got == 0, "The input ends inside a frame. Are its height and width right?");

    free(pixels);
    free(labels);
    phasebake_predictor_close(predictor);
    phasebake_bundle_close(bundle);
    return 0;
}
