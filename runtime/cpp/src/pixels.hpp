// The forms of an image's bytes, as in runtime/base/pixels.py.
#pragma once

#include <array>
#include <string_view>

#include "text.hpp"

namespace phasebake::detail {

/// Channels that are sampled together, and so are scaled together.
struct Layer {
    std::string_view
        lanes;  ///< The channel of each of a sample's bytes: "l" is grey, and "-" another layer's.
    int plane = 0;
    Size shared_by{1, 1};  ///< The pixels that one sample stands for.
};

struct OrderRecord {
    ChannelOrder id;
    const char* name;
    int pixel_bytes;  ///< In the first plane.
    Layer layers[2];

    /// Of a frame's sides, since neighbours share their chroma.
    Size multiples() const { return layers[1].shared_by; }
    bool is_yuv() const { return multiples().width > 1; }
    bool can_have(Size size) const {
        return size.height % multiples().height == 0 && size.width % multiples().width == 0;
    }
};

inline constexpr OrderRecord kOrders[] = {
    {ChannelOrder::Rgb, "rgb", 3, {{"rgb"}}},
    {ChannelOrder::Bgr, "bgr", 3, {{"bgr"}}},
    {ChannelOrder::Rgba, "rgba", 4, {{"rgba"}}},
    {ChannelOrder::Bgra, "bgra", 4, {{"bgra"}}},
    {ChannelOrder::Grey, "grey", 1, {{"l"}}},
    {ChannelOrder::Nv12, "nv12", 1, {{"y"}, {"uv", 1, {2, 2}}}},
    {ChannelOrder::Yuyv, "yuyv", 2, {{"y-"}, {"-u-v", 0, {1, 2}}}},
    {ChannelOrder::FloatNchw, "float-nchw", 4, {{"rgb"}}},
};

struct YuvRecord {
    Yuv id;
    const char* name;
    double red, blue;  ///< Their shares of luma.
    bool full;

    double green() const { return 1 - red - blue; }
    double black() const { return full ? 0 : 16; }
    double luma_step() const { return full ? 1 : 255.0 / 219; }
    double chroma_step() const { return full ? 2 : 2 * 255.0 / 224; }
};

inline constexpr YuvRecord kYuvCodings[] = {{Yuv::Bt709, "bt709", 0.2126, 0.0722, false},
                                            {Yuv::Bt601, "bt601", 0.299, 0.114, false},
                                            {Yuv::Bt709Full, "bt709-full", 0.2126, 0.0722, true},
                                            {Yuv::Bt601Full, "bt601-full", 0.299, 0.114, true}};

inline const OrderRecord& record_of(ChannelOrder order) {
    for (const auto& record : kOrders) {
        if (record.id == order) return record;
    }
    throw InputError("That is not one of this library's channel orders.");
}

inline const YuvRecord& record_of(Yuv yuv) {
    for (const auto& record : kYuvCodings) {
        if (record.id == yuv) return record;
    }
    throw InputError("That is not one of this library's YUV codings.");
}

/// As "bgr" or "nv12 (bt709)".
inline std::string form_text(ChannelOrder order, Yuv yuv) {
    return text(record_of(order).name, yuv == Yuv::None ? "" : text(" (", record_of(yuv).name, ")"));
}

struct Plane {
    const std::uint8_t* start;
    std::size_t rows, row_bytes, stride;

    const std::uint8_t* row(std::size_t y) const { return start + y * stride; }
    /// With no gaps between its rows, as a graph takes it.
    std::size_t bytes() const { return rows * row_bytes; }
    /// From its first byte to its last.
    std::size_t reach() const { return (rows - 1) * stride + row_bytes; }
};

/// Only NV12's second plane has any rows. Planar floats are one plane, of three times the height.
inline std::array<Plane, 2> planes_of(const Image& image) {
    const auto rows = std::size_t(image.size.height) * (image.order == ChannelOrder::FloatNchw ? 3 : 1);
    const auto length = std::size_t(image.size.width) * record_of(image.order).pixel_bytes;
    const Plane first{image.pixels, rows, length, image.row_stride ? image.row_stride : length};
    if (image.order != ChannelOrder::Nv12) return {first, Plane{}};
    return {first, Plane{image.chroma ? image.chroma : first.row(rows), rows / 2, length,
                         image.chroma_stride ? image.chroma_stride : first.stride}};
}

/// A graph's own input, with no gaps.
inline Image input_at(const std::uint8_t* pixels, const GraphInfo& graph) {
    return {pixels, graph.input_size, graph.order, 0, Memory::Host, graph.yuv};
}

/// The bytes of one.
inline std::size_t input_bytes(const GraphInfo& graph) {
    const auto first =
        std::size_t(graph.input_size.height) * graph.input_size.width * record_of(graph.order).pixel_bytes;
    return graph.order == ChannelOrder::Nv12 ? first / 2 * 3 : first;
}

}  // namespace phasebake::detail
