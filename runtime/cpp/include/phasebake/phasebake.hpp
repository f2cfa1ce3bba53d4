// Run a phasebake bundle from C++17. docs/reference/runtime.md is the manual.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

struct CUstream_st;

#pragma GCC visibility push(default)
namespace phasebake {

/// A run failed. Every error of this library is one of these, with a message meant for the user.
struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};
/// An option, an image or a buffer is wrong.
struct InputError : Error {
    using Error::Error;
};
/// A bundle is damaged, incomplete or too new.
struct BundleError : InputError {
    using InputError::InputError;
};
/// A backend cannot work here. The message says what would mend it.
struct BackendUnavailable : Error {
    using Error::Error;
};
/// A graph or an engine disagrees with the bundle's reference outputs.
struct CheckFailed : Error {
    using Error::Error;
};

enum class LogLevel { Info, Warning };
using LogCallback = std::function<void(LogLevel level, const char* message)>;
/// Takes all that the library has to say, one message at a time, from any thread. With none, warnings go to
/// stderr.
void set_log_callback(LogCallback callback);

/// The same type as cudaStream_t.
using CudaStream = CUstream_st*;

enum class Backend { TensorRt, OrtCpu, OrtCuda, OpenVino };
/// The forms of `phasebake export --input`.
enum class ChannelOrder { Rgb, Bgr, Rgba, Bgra, Grey, Nv12, Yuyv, FloatNchw };
/// The matrix and range of Nv12 and Yuyv, as `--yuv` names them. The other forms have None.
enum class Yuv { None, Bt709, Bt601, Bt709Full, Bt601Full };
enum class Memory { Host, Device };
enum class DataType { Uint8, Int32, Float32 };

struct Size {
    int height = 0;
    int width = 0;

    friend bool operator==(Size a, Size b) { return a.height == b.height && a.width == b.width; }
    friend bool operator!=(Size a, Size b) { return !(a == b); }
};

/// A view of the caller's pixels: rows of interleaved 8-bit channels, top row first. FloatNchw is the rows of
/// red, then of green, then of blue, as floats from 0 to 255.
struct Image {
    const std::uint8_t* pixels = nullptr;
    Size size;
    ChannelOrder order = ChannelOrder::Rgb;
    std::size_t row_stride = 0;  ///< Bytes from one row to the next; 0 means that there is no gap.
    Memory memory = Memory::Host;
    Yuv yuv = Yuv::None;  ///< Nv12 and Yuyv need it, unless the bundle was exported with `--yuv`.
    const std::uint8_t* chroma = nullptr;  ///< Nv12's plane of U and V; null means after the last row.
    std::size_t chroma_stride = 0;         ///< 0 means that of the first plane.
    std::size_t bytes = 0;         ///< The length of the buffer at `pixels`. Unless it is 0, it is checked.
    std::size_t chroma_bytes = 0;  ///< Likewise, at `chroma`.
};

/// A view of the caller's room for one output.
struct Buffer {
    void* data = nullptr;
    std::size_t bytes = 0;
    Memory memory = Memory::Host;

    Buffer() = default;
    Buffer(void* start, std::size_t length, Memory where = Memory::Host)
        : data(start), bytes(length), memory(where) {}
    template <class T>
    Buffer(std::vector<T>& values) : Buffer(values.data(), values.size() * sizeof(T)) {}
};

/// Where results go. An output whose buffer is left empty is not copied.
struct Outputs {
    Buffer labels;
    Buffer dense;
    Buffer variance;
};

/// One image's share of an output: channels x height x width, with no padding.
struct MapInfo {
    DataType type = DataType::Float32;
    int channels = 1;
    Size size;

    std::size_t elements() const { return std::size_t(channels) * size.height * size.width; }
    std::size_t bytes() const { return elements() * (type == DataType::Uint8 ? 1 : 4); }
};

/// The results for an image of some size. An output that the bundle was exported without is absent.
struct Maps {
    std::optional<MapInfo> labels;
    std::optional<MapInfo> dense;
    std::optional<MapInfo> variance;
    double cell_height = 1;  ///< The image's pixels that one element stands for.
    double cell_width = 1;
};

/// What a predictor's graph takes as it is, and what it gives for that.
struct GraphInfo {
    int k = 0;
    Size size;  ///< The export's `--size`.
    int batch = 0;
    std::string precision;  ///< The arithmetic that it runs in.
    std::optional<MapInfo> labels;
    std::optional<MapInfo> dense;
    std::optional<MapInfo> variance;
    bool variable_batch = false;  ///< Fewer images than `batch` cost less. Else every run is a full batch.
    Size input_size;              ///< The export's `--frame`, or else `size`.
    ChannelOrder order = ChannelOrder::Rgb;  ///< With no `--frame`, an Rgb graph takes Bgr too.
    Yuv yuv = Yuv::None;
};

/// A comparison with the reference. A figure is absent where the graph has no output to take it from.
struct Agreement {
    double gate = 0;
    std::optional<double> relative_l2;
    std::optional<double> largest_error;
    std::optional<double> edge_shift;  ///< Misalignment in input pixels.
    std::optional<double> phase_loss;  ///< The largest share of any one phase that is missing.
    std::optional<double> label_agreement;
    std::vector<std::string> failures;

    bool passed() const { return failures.empty(); }
};

/// When a predictor proves itself against the reference outputs as it loads. OnGpu covers OpenVino too, whose
/// arithmetic depends on the CPU; there a pass is remembered.
enum class SelfCheck { OnGpu, Always, Never };

struct Options {
    std::optional<int> k;                  ///< Default: 4, or else the bundle's largest.
    std::optional<Size> size;              ///< Default: for each image, the bundle's nearest.
    std::optional<Backend> backend;        ///< Default: the first compiled in of TensorRt, OrtCpu, OpenVino.
    std::optional<std::string> precision;  ///< Default: the backend's fastest. Neither has a fallback.
    int device = 0;                        ///< The GPU's number.
    int threads = 0;                       ///< CPU threads; 0 means one per core.
    SelfCheck self_check = SelfCheck::OnGpu;
    bool build_engine = false;        ///< Build and store an engine if none fits. This can take minutes.
    bool allow_host_code = false;     ///< Accept version-compatible engines, which hold executable code.
    std::filesystem::path cache_dir;  ///< Searched first for engines. New ones and compiled models go there.
    bool native_grid = false;  ///< Leave the maps on the graph's own grid, less the cells of its padding.
};

struct LabelClass {
    std::string name;                    ///< The label's number, if the bundle names no classes.
    std::array<std::uint8_t, 3> colour;  ///< Red, green and blue, as `phasebake predict` draws it.
};

namespace detail {
struct __attribute__((visibility("hidden"))) Manifest;
}

/// Opening checks that every file is there at its full length. Content is checked when a file is used.
class Bundle {
public:
    explicit Bundle(const std::filesystem::path& folder);

    std::vector<int> ks() const;
    std::vector<Size> sizes() const;
    /// "segmentation", "depth", "descriptors" or "dense".
    const std::string& task() const;
    /// Empty if the bundle names no classes.
    const std::vector<std::string>& class_names() const;
    /// Each label's name and colour. Empty unless the task is segmentation.
    std::vector<LabelClass> classes() const;
    /// How many bits the model's 16-bit images use, if that was given. Their top 8 are the graph's input.
    std::optional<int> bit_depth() const;
    /// Check the SHA-256 of every file.
    void verify() const;

private:
    friend class Predictor;
    std::shared_ptr<const detail::Manifest> manifest_;
};

/// One K of a bundle on one backend. Calls from several threads take turns.
class Predictor {
public:
    explicit Predictor(const Bundle& bundle, const Options& options = {});
    Predictor(Predictor&&) noexcept;
    Predictor& operator=(Predictor&&) noexcept;
    ~Predictor();

    /// This, `description` and `validate` are of the size in the options, or else of the bundle's first.
    const GraphInfo& info() const;
    /// The graph, the backend and the device, in words.
    const std::string& description() const;
    /// What `run` gives for an image of this size.
    Maps maps_for(Size image) const;

    /// Run 1 to info().batch images and wait. Their results lie one after another in each buffer. In host
    /// memory, each image may have any size and form.
    void run(const Image* images, int count, const Outputs& outputs);
    void run(const Image& image, const Outputs& outputs) { run(&image, 1, outputs); }

    /// Queue the same work on the caller's stream (TensorRt only), for images that the graph takes as they
    /// are. The pixels and the buffers must stay in place until the stream has passed it.
    void enqueue(const Image* images, int count, const Outputs& outputs, CudaStream stream);
    void enqueue(const Image& image, const Outputs& outputs, CudaStream stream) {
        enqueue(&image, 1, outputs, stream);
    }

    /// Run the bundle's reference images. `tolerance` replaces the relative L2 gate.
    Agreement validate(std::optional<double> tolerance = std::nullopt);

private:
    struct __attribute__((visibility("hidden"))) State;
    __attribute__((visibility("hidden"))) State& state() const;
    std::unique_ptr<State> state_;
};

}  // namespace phasebake
#pragma GCC visibility pop
