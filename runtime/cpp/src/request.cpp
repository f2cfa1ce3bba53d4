#include "request.hpp"

#include "pixels.hpp"

namespace phasebake::detail {
namespace {

constexpr int kMostMegapixels = 120;
// No address that a stride gives can then overflow.
constexpr std::size_t kLongestStride = std::size_t(1) << 32;

void check_plane(const Plane& plane, const char* name, std::size_t bytes, std::size_t needed) {
    if (plane.stride < plane.row_bytes) {
        throw InputError(
            text("The row stride is ", plane.stride, " bytes, but a row takes ", plane.row_bytes, "."));
    }
    if (bytes && bytes < needed) {
        throw InputError(text("The image's ", name, " has ", bytes, " bytes; it needs ", needed, "."));
    }
}

void check_planes(const Image& image) {
    // A negative stride, as of a bottom-up image, is among these.
    if (image.row_stride > kLongestStride || image.chroma_stride > kLongestStride) {
        throw InputError("A row stride is negative, or over 4 GiB. Give the rows from the top down.");
    }
    const auto [first, chroma] = planes_of(image);
    const bool chroma_follows = chroma.rows && !image.chroma;
    check_plane(first, "buffer", image.bytes,
                chroma_follows ? first.rows * first.stride + chroma.reach() : first.reach());
    if (chroma.rows) check_plane(chroma, "chroma", image.chroma_bytes, chroma.reach());
}

void check_buffer(const char* name, const Buffer& buffer, bool held, std::size_t needed) {
    if (!buffer.bytes && !buffer.data) return;
    if (!held) throw InputError(text("This bundle has no ", name, " output."));
    if (!buffer.data) throw InputError(text("The ", name, " buffer has a length but no address."));
    if (buffer.bytes < needed) {
        throw InputError(text("The ", name, " buffer has ", buffer.bytes, " bytes; it needs ", needed, "."));
    }
}

}  // namespace

Outputs after(Outputs outputs, const Maps& maps) {
    const auto pass = [](Buffer& buffer, const std::optional<MapInfo>& map) {
        if (buffer.data) buffer.data = static_cast<char*>(buffer.data) + map->bytes();
    };
    pass(outputs.labels, maps.labels);
    pass(outputs.dense, maps.dense);
    pass(outputs.variance, maps.variance);
    return outputs;
}

bool is_own_input(const Image& image, const Graph& graph) {
    const bool swaps = image.order == ChannelOrder::Bgr && !graph.framed();
    const bool planar = image.order == ChannelOrder::FloatNchw && graph.planar();
    return image.size == graph.input_size && image.yuv == graph.yuv &&
           (image.order == graph.order || swaps || planar);
}

void check_size(Size size) {
    if (size.height < 1 || size.width < 1 || double(size.height) * size.width > kMostMegapixels * 1e6) {
        throw InputError(text("An image has from 1 pixel to ", kMostMegapixels, " megapixels; got ", size,
                              " (height x width)."));
    }
}

void check_form(Size size, ChannelOrder order, Yuv yuv) {
    check_size(size);
    const auto& form = record_of(order);
    if (!form.can_have(size)) {
        const char* sides = form.multiples().height > 1 ? "height and width" : "width";
        throw InputError(text(form.name, " frames have an even ", sides, "; got ", size, "."));
    }
    if (form.is_yuv() && yuv == Yuv::None) {
        throw InputError(
            text(form.name, " pixels do not show their matrix and range, so set the image's yuv (--yuv)."));
    }
    if (!form.is_yuv() && yuv != Yuv::None) {
        throw InputError(text("An image's yuv (--yuv) is for nv12 and yuyv, and not for ", form.name, "."));
    }
}

Image checked(Image image, const Graph& graph) {
    if (!image.pixels) throw InputError("The image has no pixels.");
    if (record_of(image.order).is_yuv() && image.yuv == Yuv::None)
        image.yuv = graph.yuv;  // said once, at the export
    check_form(image.size, image.order, image.yuv);
    check_planes(image);
    return image;
}

void check_buffers(const Outputs& outputs, const Graph& graph, const std::array<std::size_t, 3>& needed) {
    check_buffer("labels", outputs.labels, graph.labels.has_value(), needed[0]);
    check_buffer("dense", outputs.dense, graph.dense.has_value(), needed[1]);
    check_buffer("variance", outputs.variance, graph.variance.has_value(), needed[2]);
    if (!outputs.labels.data && !outputs.dense.data && !outputs.variance.data) {
        throw InputError("Give a buffer for at least one output.");
    }
}

void check_alignment(const Outputs& outputs, const Graph& graph) {
    for (const auto& spec : graph.outputs) {
        const auto address = reinterpret_cast<std::uintptr_t>((outputs.*spec.destination).data);
        if (spec.map.type == DataType::Uint8 || address % 4 == 0) continue;
        throw InputError(text("The address of the ", spec.name, " buffer must be a multiple of 4."));
    }
}

void check_own_input(const Image& image, const Graph& graph) {
    if (is_own_input(image, graph)) return;
    const auto yuv = image.yuv == Yuv::None ? "" : text(" --yuv ", record_of(image.yuv).name);
    throw InputError(
        text("A frame is scaled and converted only in host memory, by run(). This one is ", image.size, " ",
             form_text(image.order, image.yuv), ", and the bundle's own are ", graph.input_size, " ",
             form_text(graph.order, graph.yuv),
             ". For device memory or a stream, use the tensorrt backend and export with: --frame ",
             image.size, " --input ", record_of(image.order).name, yuv));
}

}  // namespace phasebake::detail
