/* Run a phasebake bundle from C99, or from any language that can call C. docs/reference/runtime.md is the manual.
 *
 * A function that can fail returns a status, and writes the cause to `error` unless that is NULL.
 * Zero is the default of every field that you fill in. What a function hands back by a const pointer
 * belongs to the handle, lasts as long as it does, and may gain fields at its end in a later version. */
#ifndef PHASEBAKE_H
#define PHASEBAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct phasebake_bundle phasebake_bundle;
typedef struct phasebake_predictor phasebake_predictor;

typedef int32_t phasebake_status;
enum {
    PHASEBAKE_OK = 0,
    PHASEBAKE_FAILED = 1,              /* Any other failed run. */
    PHASEBAKE_INPUT_ERROR = 2,         /* An option, an image or a buffer is wrong. */
    PHASEBAKE_BUNDLE_ERROR = 3,        /* A bundle is damaged, incomplete or too new. */
    PHASEBAKE_BACKEND_UNAVAILABLE = 4, /* A backend cannot work here. */
    PHASEBAKE_CHECK_FAILED = 5,        /* The results disagree with the bundle's reference outputs. */
    PHASEBAKE_OUT_OF_MEMORY = 6
};

/* The caller holds the message, so that it does not matter which thread made the call. */
typedef struct phasebake_error {
    char message[2048];
} phasebake_error;

/* The forms of `phasebake export --input`. */
typedef int32_t phasebake_form;
enum {
    PHASEBAKE_RGB = 0,
    PHASEBAKE_BGR = 1,
    PHASEBAKE_RGBA = 2,
    PHASEBAKE_BGRA = 3,
    PHASEBAKE_GREY = 4,
    PHASEBAKE_NV12 = 5,
    PHASEBAKE_YUYV = 6,
    PHASEBAKE_FLOAT_NCHW = 7 /* The rows of red, then of green, then of blue, as floats from 0 to 255. */
};

/* The matrix and range of NV12 and YUYV, as `--yuv` names them. */
typedef int32_t phasebake_yuv;
enum {
    PHASEBAKE_YUV_NONE = 0,
    PHASEBAKE_BT709 = 1,
    PHASEBAKE_BT601 = 2,
    PHASEBAKE_BT709_FULL = 3,
    PHASEBAKE_BT601_FULL = 4
};

typedef int32_t phasebake_memory;
enum { PHASEBAKE_HOST = 0, PHASEBAKE_DEVICE = 1 };

typedef int32_t phasebake_type;
enum { PHASEBAKE_UINT8 = 0, PHASEBAKE_INT32 = 1, PHASEBAKE_FLOAT32 = 2 };

/* When a predictor proves itself against the reference outputs as it loads. The first covers openvino too. */
typedef int32_t phasebake_self_check;
enum { PHASEBAKE_CHECK_ON_GPU = 0, PHASEBAKE_CHECK_ALWAYS = 1, PHASEBAKE_CHECK_NEVER = 2 };

typedef int32_t phasebake_log_level;
enum { PHASEBAKE_LOG_INFO = 0, PHASEBAKE_LOG_WARNING = 1 };

typedef struct phasebake_size {
    int32_t height;
    int32_t width;
} phasebake_size;

typedef struct phasebake_plane {
    const void* data;
    size_t stride; /* Bytes from one row to the next. 0: no gap, or for NV12's second plane the first's. */
    size_t bytes;  /* The length of the buffer. Unless it is 0, it is checked. */
} phasebake_plane;

/* A view of the caller's pixels, top row first. */
typedef struct phasebake_image {
    phasebake_plane planes[2]; /* The second is NV12's U and V. With no data, they follow the last row. */
    phasebake_size size;
    phasebake_form form;
    phasebake_yuv yuv; /* NV12 and YUYV need it, unless the bundle was exported with `--yuv`. */
    phasebake_memory memory;
} phasebake_image;

typedef struct phasebake_buffer {
    void* data;
    size_t bytes;
    phasebake_memory memory;
} phasebake_buffer;

/* Where results go. An output whose buffer is left as zeros is not made. */
typedef struct phasebake_outputs {
    phasebake_buffer labels;
    phasebake_buffer dense;
    phasebake_buffer variance;
} phasebake_outputs;

/* One image's share of an output: channels x height x width, with no padding. */
typedef struct phasebake_map {
    size_t bytes; /* 0 if the bundle was exported without this output. */
    phasebake_type type;
    int32_t channels;
    phasebake_size size;
} phasebake_map;

typedef struct phasebake_maps {
    phasebake_map labels;
    phasebake_map dense;
    phasebake_map variance;
    double cell_height; /* The image's pixels that one element stands for. */
    double cell_width;
} phasebake_maps;

typedef struct phasebake_class {
    const char* name;  /* In UTF-8. The label's number, if the bundle names no classes. */
    uint8_t colour[3]; /* Red, green and blue, as `phasebake predict` draws it. */
} phasebake_class;

typedef struct phasebake_bundle_info {
    const char* task; /* "segmentation", "depth", "descriptors" or "dense". */
    const int32_t* ks;
    size_t k_count;
    const phasebake_size* sizes;
    size_t size_count;
    const phasebake_class* classes; /* One for each label. None unless the task is segmentation. */
    size_t class_count;
    int32_t bit_depth; /* How many bits the model's 16-bit images use, or 0. Their top 8 are the input. */
} phasebake_bundle_info;

/* Of the size in the options, or else of the bundle's first. */
typedef struct phasebake_predictor_info {
    const char* description; /* The graph, the backend and the device, in words. */
    const char* precision;   /* The arithmetic that it runs in. */
    int32_t k;
    int32_t batch;
    phasebake_size size;       /* The export's `--size`. */
    phasebake_size input_size; /* With `form` and `yuv`: the frames that the graph takes as they are. */
    phasebake_form form;
    phasebake_yuv yuv;
    bool variable_batch; /* Fewer images than `batch` cost less. Else every run is a full batch. */
} phasebake_predictor_info;

/* Later versions add fields at the end. `struct_size` tells the library which of them a program knows. */
typedef struct phasebake_options {
    size_t struct_size;    /* sizeof(phasebake_options) */
    const char* backend;   /* Default: the first compiled in of "tensorrt", "ort-cpu" and "openvino". */
    const char* precision; /* Default: the backend's fastest. Neither has a fallback. */
    const char* cache_dir; /* Searched first for engines. New ones and compiled models go there. */
    phasebake_size size;   /* Default: for each image, the bundle's nearest. */
    int32_t k;             /* Default: 4, or else the bundle's largest. */
    int32_t device;        /* The GPU's number. */
    int32_t threads;       /* Default: one for each core. */
    phasebake_self_check self_check;
    bool build_engine;    /* Build and store an engine if none fits. This can take minutes. */
    bool allow_host_code; /* Accept version-compatible engines, which hold executable code. */
    bool native_grid;     /* Leave the maps on the graph's own grid, less the cells of its padding. */
    uint8_t reserved[5];  /* Zeros, in place of padding that a later field could not rely on. */
} phasebake_options;

static inline phasebake_options phasebake_default_options(void) {
    phasebake_options options = {sizeof options, NULL,  NULL,  NULL, {0, 0}, 0, 0, 0, 0,
                                 false,          false, false, {0}};
    return options;
}

/* A comparison with the reference. A figure is NaN where the graph has no output to take it from. */
typedef struct phasebake_agreement {
    double gate;
    double relative_l2;
    double largest_error;
    double edge_shift; /* Misalignment in input pixels. */
    double phase_loss; /* The largest share of any one phase that is missing. */
    double label_agreement;
} phasebake_agreement;

/* Of the library that is loaded, as "0.2.0". */
const char* phasebake_version(void);

/* Takes all that the library has to say, one message at a time, from any thread. With NULL, warnings go to
 * stderr. */
typedef void (*phasebake_log_callback)(phasebake_log_level level, const char* message, void* user_data);
void phasebake_set_log_callback(phasebake_log_callback callback, void* user_data);

/* Opening checks that every file is there at its full length. Content is checked when a file is used. */
phasebake_status phasebake_bundle_open(const char* folder, phasebake_bundle** bundle, phasebake_error* error);
/* Its predictors go on working. NULL is ignored. */
void phasebake_bundle_close(phasebake_bundle* bundle);
const phasebake_bundle_info* phasebake_bundle_get_info(const phasebake_bundle* bundle);
/* Check the SHA-256 of every file. */
phasebake_status phasebake_bundle_verify(const phasebake_bundle* bundle, phasebake_error* error);

/* One K of a bundle on one backend. Calls from several threads take turns. `options` may be NULL. */
phasebake_status phasebake_predictor_open(const phasebake_bundle* bundle, const phasebake_options* options,
                                          phasebake_predictor** predictor, phasebake_error* error);
/* NULL is ignored. */
void phasebake_predictor_close(phasebake_predictor* predictor);
const phasebake_predictor_info* phasebake_predictor_get_info(const phasebake_predictor* predictor);

/* What `phasebake_run` gives for an image of this size. */
phasebake_status phasebake_maps_for(const phasebake_predictor* predictor, phasebake_size image,
                                    phasebake_maps* maps, phasebake_error* error);

/* Run 1 to `batch` images and wait. Their results lie one after another in each buffer. In host memory, each
 * image may have any size and form. */
phasebake_status phasebake_run(phasebake_predictor* predictor, const phasebake_image* images, int32_t count,
                               const phasebake_outputs* outputs, phasebake_error* error);

/* Queue the same work on a cudaStream_t (tensorrt only), for images that the graph takes as they are. The
 * pixels and the buffers must stay in place until the stream has passed it. */
phasebake_status phasebake_enqueue(phasebake_predictor* predictor, const phasebake_image* images,
                                   int32_t count, const phasebake_outputs* outputs, void* stream,
                                   phasebake_error* error);

/* Run the reference images of the info's size. A `tolerance` other than 0 replaces the relative L2 gate.
 * `agreement`, unless it is NULL, is filled in with PHASEBAKE_CHECK_FAILED too. */
phasebake_status phasebake_validate(phasebake_predictor* predictor, double tolerance,
                                    phasebake_agreement* agreement, phasebake_error* error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
